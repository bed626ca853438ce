"""Run a model over a split, and write its scores."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.evaluation import inference_on_dataset
from detectron2.utils import comm
from torch import nn

from ..checkpoint import load_model_config, load_weights
from ..config import MIN_SCORE
from ..console import ProgressBar, say
from ..data.dataset import Photo, Split, refuse
from ..data.inputs import Input, load_batches, photo_input
from ..data.inspection import get_descriptors, inspect
from ..errors import UserError
from ..evaluation.evaluator import Results, WildlifeEvaluator, check_species
from ..evaluation.provenance import Leakage, Provenance
from ..evaluation.report import is_training_report
from ..hardware import autocast
from ..modeling.build import build_model
from ..pages import is_page, number

BATCH_SIZE = 4
FEW_ANIMALS = 30


def _test_input(cfg: CfgNode, photo: Photo) -> Input:
    return photo_input(photo.path, cfg) | {"image_id": photo.id}


@dataclass
class _TestLoader:
    cfg: CfgNode
    photos: list[Photo]

    @property
    def batch_size(self) -> int:
        # Padding to a common shape would make a photo's result depend on its neighbours.
        return 1 if self.cfg.INPUT.KEEP_ASPECT else BATCH_SIZE

    def __len__(self) -> int:
        return math.ceil(len(self.photos) / self.batch_size)

    def __iter__(self) -> Iterator[list[Input]]:
        make = partial(_test_input, self.cfg)
        with ProgressBar("Evaluating", len(self.photos)) as bar:
            for batch in load_batches(make, self.photos, self.batch_size, self.cfg):
                yield batch
                bar.advance(len(batch))


def evaluate(
    cfg: CfgNode,
    model: nn.Module,
    split: Split,
    out: Path,
    threshold: float | None,
    leakage: Leakage,
    history: Path | None = None,
) -> Results:
    """Write :class:`WildlifeEvaluator`'s files to ``out``."""
    evaluator = WildlifeEvaluator(split, cfg.MODEL.SPECIES.NAMES, out, threshold, history, leakage)
    loader = _TestLoader(cfg, split.photos[comm.get_rank() :: comm.get_world_size()])
    with autocast(cfg.MODEL.DEVICE, cfg.MODEL.PRECISION):
        results: Results = inference_on_dataset(model, loader, evaluator)
    if comm.is_main_process():
        counts, duplicate_count = results["counts"], len(leakage.duplicates)
        summary = f"{_format_ap(results, 'bbox')} on {len(split.photos)} photos."
        if "bbox_without_duplicates" in results:
            summary = (
                f"{_format_ap(results, 'bbox_without_duplicates')} without the {duplicate_count} "
                f"image(s) that duplicate training images.\nWith them: {summary}"
            )
        elif duplicate_count:
            summary = f"Every image duplicates a training image, so AP is overestimated.\n{summary}"
        say(
            f"{summary} From a score of {counts['min_score']:g}, precision is "
            f"{number(counts['precision'], 0, '%')} and the detection rate "
            f"{number(counts['detection_rate'], 0, '%')}.\nSee {out / 'index.html'}"
        )
        if (animals := split.box_counts().sum()) < FEW_ANIMALS:
            say(f"That rests on {animals} animal(s), so even its interval is rough.")
    return results


def _format_ap(results: Results, key: str) -> str:
    low, high = (number(results[f"{key}_{end}"]["AP"]) for end in ("low", "high"))
    return f"AP {number(results[key]['AP'])} ({low} to {high}), AP50 {number(results[key]['AP50'])}"


def evaluate_saved(
    cfg: CfgNode, folder: Path, split: Split, out: Path, read_train: Callable[[], Split] | None
) -> Results:
    """At the model's own threshold: one chosen on the data being scored would flatter it.

    Args:
        read_train: reads the dataset's train split, which stands for the training images of a
            model that has no record of them.
    """
    check_species(split, cfg.MODEL.SPECIES.NAMES)  # a mistake should not wait for the model
    page = out / "index.html"
    if not (page.exists() and is_page(page, "Evaluation")):
        for file in (page, out / "results.json", *out.glob("coco_instances_*.json")):
            if file.exists():
                raise UserError(f"{file}: is not an evaluation of ours. Choose another --out.")
    elif is_training_report(page):
        raise UserError(f"{page}: is the report of a training run. Choose another --out.")
    split = inspect(split).split
    refuse(split.problems)
    out.mkdir(parents=True, exist_ok=True)
    model = build_model(cfg)
    load_weights(model, folder)

    if not (provenance := Provenance.load(folder)):
        train_images = inspect(read_train()).split.photos if read_train else []
        provenance = Provenance(get_descriptors(train_images), None)
    leakage = provenance.find_leakage(get_descriptors(split.photos))
    stored_threshold = load_model_config(folder).TEST.MIN_SCORE
    threshold = stored_threshold if cfg.TEST.MIN_SCORE is None else cfg.TEST.MIN_SCORE
    if threshold is None or threshold != stored_threshold:  # no data has chosen it
        leakage = leakage._replace(threshold_image_count=0)
    return evaluate(cfg, model, split, out, MIN_SCORE if threshold is None else threshold, leakage)
