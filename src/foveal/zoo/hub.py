"""Files from the Hugging Face Hub."""

from __future__ import annotations

from pathlib import Path

from foveal.core.errors import ModelError


def fetch(repository: str, filename: str, revision: str | None = None) -> Path:
    """The file in Hugging Face's cache. Only the first use touches the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(repository, filename, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # The client passes on its transports' errors, with no common base.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"cannot download {filename} of {repository} from huggingface.co: {cause}"
        ) from error
