"""Training a detector. ``tibet-d2 train`` and ``tools/train_net.py`` both come here."""

from dataclasses import replace
from pathlib import Path

from detectron2.config import CfgNode

from ..console import say
from ..data.check import leaks
from ..data.dataset import Split, refuse
from ..data.discover import find_splits, training_splits
from ..data.inspection import inspect
from ..data.splitting import hold_out
from ..errors import UserError
from ..evaluation.evaluator import check_species
from .pretrain import pretrain, pretrains
from .settings import complete_config, with_species
from .supervised import fit_detector
from .teaching import Teaching, teach


def train_on(cfg: CfgNode, data: Path, teaching: Teaching | None = None) -> None:
    """``data`` is a dataset or, for a pretraining config, a folder of photos."""
    if pretrains(cfg):
        if teaching:
            raise UserError("Pretraining needs no teacher. Give its photos as DATA.")
        pretrain(cfg, data)
        return
    if teaching and (read_tests := find_splits(data).get("test")):
        teaching = replace(teaching, tests=read_tests().photos)
    train(cfg, *training_splits(data), teaching)


def train(
    cfg: CfgNode, train_split: Split, val_split: Split | None, teaching: Teaching | None = None
) -> None:
    """Train into ``cfg.OUTPUT_DIR``, continuing the run that is already there, if any."""
    given = val_split is not None
    cfg = with_species(cfg, train_split)
    species = cfg.MODEL.SPECIES.NAMES
    if val_split is not None:
        check_species(val_split, species)
    train_split, val_split = _checked(cfg, train_split, val_split)
    photos = train_split.for_training(species)
    if teaching:
        photos = photos + teach(cfg, teaching, photos, val_split)
    held_out = {"train": train_split, "val": val_split} if val_split and not given else None
    fit_detector(complete_config(cfg, photos), photos, val_split, held_out)


def _checked(cfg: CfgNode, train: Split, val: Split | None) -> tuple[Split, Split | None]:
    """A photo that does not decode should stop a run now, and not an hour into it."""
    seen = [inspect(split) for split in (train, val) if split is not None]
    refuse(problem for x in seen for problem in x.split.problems)
    if val is not None:
        if shared := sum(1 for _ in leaks(seen[1], seen[0], "train")):
            say(
                f"{shared} validation photo(s) or site(s) have a like in training, which flatters "
                "the scores. `tibet-d2 check` lists them, and `tibet-d2 split` parts them."
            )
        return seen[0].split, seen[1].split
    if cfg.DATASETS.HOLD_OUT:
        return hold_out(seen[0], cfg.DATASETS.HOLD_OUT, max(cfg.SEED, 0))
    say("There is no validation split, so the model will not be evaluated.")
    return seen[0].split, None
