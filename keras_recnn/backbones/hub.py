"""The catalogue of backbones, and the download of the exact checkpoints that it names."""

import hashlib
import tomllib
from importlib.resources import files
from pathlib import Path

CATALOGUE = tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text("utf-8"))
WEIGHTS_FILE = "model.safetensors"
_PINNED = {entry["hub"]: entry for entry in CATALOGUE.values() if "hub" in entry}


class WeightsError(ValueError):
    """Pretrained weights could not be fetched, read or matched to the backbone."""


def download(repository: str, name: str = WEIGHTS_FILE) -> Path:
    """A file of the Hugging Face Hub. One that the catalogue names comes from its commit."""
    import huggingface_hub  # Slow to import, and only this needs it.

    revision = _PINNED.get(repository, {}).get("revision")
    try:
        # A copy on disk needs no network, and keeps a resumed run on the same weights.
        found = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        if not isinstance(found, str):
            found = huggingface_hub.hf_hub_download(repository, name, revision=revision)
    except Exception as error:
        raise WeightsError(
            f"The weights {repository} could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}); pass a copy of its {WEIGHTS_FILE} as the weights."
        ) from error
    if revision and name == WEIGHTS_FILE:
        require_copy_of(repository, Path(found))
    return Path(found)


def require_copy_of(repository: str, file: Path) -> None:
    entry = _PINNED[repository]
    if not file.is_file():
        raise WeightsError(f"There is no weights file at {file}.")
    with file.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() != entry["sha256"]:
            raise WeightsError(
                f"{file} is damaged, or is not the {WEIGHTS_FILE} of {repository} at commit "
                f"{entry['revision'][:7]}; remove it, and download that one."
            )
