"""Identifying a pretrained encoder's weights."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from safetensors import safe_open

from ..files import compute_sha256

# Of transformers' and open_clip's weight files, each in the order in which they are preferred.
TRANSFORMERS_WEIGHTS = "model.safetensors", "model-*.safetensors", "pytorch_model*.bin"
OPEN_CLIP_WEIGHTS = (
    *("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors", "*.safetensors"),
    *("open_clip_pytorch_model.bin", "*.bin", "*.pth"),
)


def find_weight_files(directory: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the files that match the first of ``patterns`` to match any."""
    if files := next(filter(None, (sorted(directory.glob(x)) for x in patterns)), None):
        return files
    raise FileNotFoundError(f"{directory} holds no weights")


@dataclass(frozen=True)
class WeightSource:
    """
    Attributes:
        config_key: the node under ``MODEL`` that names the encoder, such as ``DINO``.
        revision: the hub commit; empty for a local directory.
        digest: of all the weights in its files.
    """

    config_key: str
    revision: str
    digest: str

    @classmethod
    def from_directory(cls, config_key: str, directory: Path) -> "WeightSource":
        """``directory`` holds a transformers model, locally or as a snapshot in the hub's cache."""
        return cls.from_files(config_key, find_weight_files(directory, TRANSFORMERS_WEIGHTS))

    @classmethod
    def from_files(cls, config_key: str, files: list[Path]) -> "WeightSource":
        directory = files[0].parent
        revision = directory.name if directory.parent.name == "snapshots" else ""
        return cls(config_key, revision, compute_weights_digest(files))


def compute_weights_digest(files: Iterable[Path]) -> str:
    """Hash the files and not the loaded model, whose layers a library may rename or fuse."""
    tensors = [x for file in files for x in _hash_tensors(file, file.stat().st_ctime_ns)]
    return hashlib.sha256(repr(sorted(tensors)).encode()).hexdigest()


@cache
def _hash_tensors(file: Path, change_time_ns: int) -> list[tuple[str, str]]:
    """Return each tensor's name and SHA-256, which no metadata or sharding affects."""
    if file.suffix != ".safetensors":
        return [("", compute_sha256(file))]
    with safe_open(file, "pt") as tensors:
        return [
            (name, hashlib.sha256(tensor.float().numpy()).hexdigest())
            for name in tensors.keys()  # noqa: SIM118 (it is not iterable)
            if (tensor := tensors.get_tensor(name)).is_floating_point()
        ]
