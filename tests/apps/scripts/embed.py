"""Embeds sentences with fastembed: `embed.py MODEL_FOLDER RESULT.npy`."""

import sys

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is having a nap on a couch, in the afternoon sun.",
    "Interest rates rose again.",
]

folder, result = sys.argv[1:]
TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
model = TextEmbedding(NAME, specific_model_path=folder, local_files_only=True)
np.save(result, [*model.embed(SENTENCES), *model.query_embed("Where is the cat?")])
