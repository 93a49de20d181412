"""`hf:ORG/NAME`, or `hf:ORG/NAME@REVISION`: the two files that are needed of a Hugging Face model."""

import json
from contextlib import suppress
from pathlib import Path

from sparkpool.vectors.embedding_table import table_name
from sparkpool.vectors.file_bytes import Unreadable

PREFIX = "hf:"
STATIC_FOLDER = "0_StaticEmbedding"  # where sentence-transformers keeps a static model
_INDEX = "model.safetensors.index.json"


def fetch(source: str) -> tuple[Path, Path]:
    """The tokenizer and the weights. The cache comes first, so a scheduled job needs no network."""
    from huggingface_hub import errors

    name, _, revision = source.removeprefix(PREFIX).partition("@")
    try:
        with suppress(errors.LocalEntryNotFoundError, Unreadable):
            return _download(name, revision or None, cached=True)
        return _download(name, revision or None, cached=False)
    except errors.HFValidationError as error:
        raise Unreadable("That is not a model's name. Write hf:ORG/NAME.") from error
    except Unreadable:
        raise
    except (
        Exception
    ) as error:  # the HTTP client, and so its errors, differ between the hub library's versions
        reason = " ".join(str(error.__cause__ or error).split())[:200].rstrip(".")
        raise Unreadable(
            f"It is not in the cache, and the hub did not give it ({reason}). Check the name, the network, "
            "HF_HUB_OFFLINE and, for a private model, HF_TOKEN; or download it elsewhere and give its folder."
        ) from error


def _download(name: str, revision: str | None, cached: bool) -> tuple[Path, Path]:
    from huggingface_hub import errors, hf_hub_download

    def get(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(name, file, revision=revision, local_files_only=cached))
        except errors.EntryNotFoundError as error:
            if not cached and isinstance(error, errors.LocalEntryNotFoundError):  # the hub was not reached
                raise
            return None

    for folder in ("", f"{STATIC_FOLDER}/"):
        if tokenizer := get(f"{folder}tokenizer.json"):
            weights = get(f"{folder}model.safetensors")
            if not weights and (index := get(folder + _INDEX)):
                shards = json.loads(index.read_bytes())["weight_map"]
                weights = get(folder + shards[table_name(shards)])
            if weights:
                return tokenizer, weights
    raise Unreadable("The model lacks tokenizer.json or safetensors weights. Choose one that has both.")
