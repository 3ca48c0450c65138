"""An operator's stages for given input types, and what is derived from them.

Start at `definitions.py`: each node holds a `Definition`, which it shares with all that are alike.
From that come its `Body` (`body.py`), its `AccessPattern` (`access.py`), and the `Stages` that
fusion copies (`stages.py`). Image operators are traced once for all sizes (`polymorphism.py`).
Nothing here knows of graphs.
"""
