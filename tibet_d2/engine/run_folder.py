"""A run's folder: who may write to it, and the checkpoint that lets the run continue."""

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from filelock import FileLock, Timeout

from ..checkpoint import portable_config
from ..config import default_config, flatten
from ..data.dataset import Photo
from ..errors import UserError
from ..files import atomic_path, check_format
from ..knowledge.species import describe

FORMAT_VERSION = 1
CHECKPOINT = "checkpoint.pt"
# MIN_EPOCHS counts only through MAX_ITER.
_FREE_TO_CHANGE = ("SOLVER.CHECKPOINT_PERIOD", "SOLVER.MIN_EPOCHS", "TEST.")


@contextmanager
def claimed(run: Path) -> Iterator[None]:
    """Keep other runs out, and clear away what a killed one was writing."""
    run.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"{run}: another training run is using it now.") from error
    with lock:
        for partial in run.glob(f".{CHECKPOINT}.*.partial"):
            partial.unlink()
        yield


def run_identity(cfg: CfgNode, photos: Sequence[Photo]) -> dict[str, str]:
    """What must be the same for a checkpoint to belong to this run."""
    labels = hashlib.sha256()
    for photo in photos:
        labels.update(repr((photo.path.name, photo.path.stat().st_size)).encode())
        labels.update(photo.boxes.tobytes() + photo.classes.tobytes())
    species = repr([s.prompts for s in describe(cfg.MODEL.SPECIES.NAMES, cfg.MODEL.SPECIES.FILE)])
    settings = _settings(cfg)
    return {
        "the training data's digest": labels.hexdigest()[:12],
        **{key: value for key, value in settings.items() if not key.startswith(_FREE_TO_CHANGE)},
        "the species descriptions' digest": hashlib.sha256(species.encode()).hexdigest()[:12],
        "MODEL.WEIGHTS": repr(cfg.MODEL.WEIGHTS),
        "CACHE.REUSE": repr(cfg.CACHE.REUSE),
    }


def _settings(cfg: CfgNode) -> dict[str, str]:
    return {key: repr(value) for key, value in flatten(portable_config(cfg))}


def write_checkpoint(run: Path, identity: dict[str, str], state: dict[str, Any]) -> None:
    with atomic_path(run / CHECKPOINT) as partial, partial.open("wb") as file:
        torch.save({"format_version": FORMAT_VERSION, "identity": identity, **state}, file)


def read_checkpoint(run: Path, identity: dict[str, str]) -> dict[str, Any] | None:
    """The state to continue from, or None for a new run. Another run's work is never replaced."""
    file = run / CHECKPOINT
    if not file.exists():
        return None
    try:
        state = torch.load(file, map_location="cpu", weights_only=True)
        version = state["format_version"]
    except (EOFError, KeyError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise UserError(f"{file}: damaged, or not ours. Train into another folder.") from error
    check_format(file, version, FORMAT_VERSION)
    # A setting that is newer than the checkpoint had, in effect, its default.
    for key, before in (_settings(default_config()) | state["identity"]).items():
        if identity.get(key, before) != before:
            raise UserError(
                f"{run}: holds another run, where {key} is {before}, not {identity[key]}.\n"
                "Give its command again to continue it, or train into another folder."
            )
    return state
