"""A detector's run: it is fitted to labelled photos, scored and saved."""

from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import nn

from ..checkpoint import load_model_config, save_model
from ..data.copies import LENGTH
from ..data.dataset import Photo, Split
from ..data.export import write_splits
from ..data.inspection import get_descriptors
from ..encoders.region_weights import read_region_weights
from ..evaluation.evaluator import Results
from ..evaluation.provenance import Provenance
from ..model_folder import WEIGHTS, find_model
from .evaluate import evaluate
from .loop import METRICS, fit

HELD_OUT = "split"
_NO_IMAGES = np.zeros((0, LENGTH), np.float32)


def fit_detector(
    cfg: CfgNode, photos: list[Photo], val: Split | None, held_out: dict[str, Split] | None = None
) -> None:
    """``held_out`` is written down, if the splits were made for this run."""
    run = Path(cfg.OUTPUT_DIR)
    model_directory, region_file = run / "model", cfg.MODEL.CLIP.REGION_WEIGHTS
    region_weights = read_region_weights(Path(region_file)) if region_file else {}
    train_descriptors = get_descriptors(photos)
    if cfg.MODEL.WEIGHTS and (parent := Provenance.load(find_model(cfg.MODEL.WEIGHTS))):
        train_descriptors = np.concatenate([train_descriptors, parent.train])

    def evaluate_and_save(model: nn.Module) -> Results | None:
        """In this order, so that no saved model is ever without its threshold."""
        results, min_score = None, cfg.TEST.MIN_SCORE
        provenance = Provenance(train_descriptors, _NO_IMAGES)
        if val is not None:
            descriptors = get_descriptors(val.photos)
            leakage = provenance.find_leakage(descriptors)
            results = evaluate(cfg, model, val, run / "eval", min_score, leakage, run / METRICS)
        if not comm.is_main_process():
            return results
        if min_score is None and results:
            min_score = results["counts"]["min_score"]
            provenance = Provenance(train_descriptors, descriptors)
        elif min_score is None and (model_directory / WEIGHTS).exists():
            min_score = load_model_config(model_directory).TEST.MIN_SCORE
            provenance = Provenance.load(model_directory) or Provenance(train_descriptors, None)
        provenance.save(model_directory)
        save_model(model_directory, model, cfg, min_score, region_weights)
        if held_out and not (run / HELD_OUT / "val.json").exists():
            write_splits(held_out, run / HELD_OUT)
        return results

    fit(cfg, photos, evaluate_and_save, model_directory, val)
