"""The evaluator behind ``tibet-d2 evaluate``, which Detectron2's own loops can use too."""

import json
import math
from collections import OrderedDict, defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..config import MIN_SCORE
from ..data.catalog import read_registered, registered_species
from ..data.dataset import Split, positions
from ..data.groups import count_sites
from ..errors import UserError
from ..files import write_text
from ..knowledge.species import name_key
from .counts import Outcome, best_threshold
from .intervals import ap_interval, ap_table
from .matching import Matches, Rows
from .provenance import Leakage
from .report import write_report

Results = dict[str, dict[str, float]]


def check_species(split: Split, species: Sequence[str]) -> None:
    labelled = split.boxed_species()
    if labelled and set(map(name_key, species)).isdisjoint(map(name_key, labelled)):
        raise UserError(
            f"{split.source}: none of its species ({', '.join(labelled)}) is one of the model's "
            f"({', '.join(species)}). They are matched by name."
        )


class WildlifeEvaluator(DatasetEvaluator):
    """COCO AP with its interval, and what becomes of animals and frames at a threshold.

    Args:
        dataset: a registered dataset's name, or a split.
        species: the model's classes, by default the dataset's. They are matched by name, and a
            labelled species that the model lacks is scored as missed.
        output_dir: for ``results.json``, ``index.html``, and the detections and labels.
        min_score: the threshold. With None, it is chosen on this data.
        history: a run's ``metrics.json``, whose curves the page then shows.
        leakage: what these images share with those that the model has seen.
    """

    def __init__(
        self,
        dataset: str | Split,
        species: Sequence[str] | None = None,
        output_dir: str | Path | None = None,
        min_score: float | None = None,
        history: Path | None = None,
        leakage: Leakage | None = None,
    ) -> None:
        if isinstance(dataset, str):
            species, dataset = species or registered_species(dataset), read_registered([dataset])
        species = species or dataset.species
        check_species(dataset, species)
        self.split = dataset.led_by(species)
        self.output_dir, self.min_score, self.history = output_dir, min_score, history
        self.leakage = leakage or Leakage()
        self._classes = positions(species, self.split.species)
        self._positions = {str(photo.id): i for i, photo in enumerate(self.split.photos)}
        self.reset()

    def reset(self) -> None:
        self._found: dict[str, dict[int, Any]] = defaultdict(dict)

    def process(self, inputs: Sequence[dict[str, Any]], outputs: Sequence[dict[str, Any]]) -> None:
        """Besides ``instances``, an output such as ``dense_instances`` gets its AP too."""
        for input, output in zip(inputs, outputs, strict=True):
            for field in (key for key in output if key.endswith("instances")):
                found = output[field].to("cpu")
                if (found.pred_classes >= len(self._classes)).any():
                    raise UserError(
                        f"The model has more classes than the {len(self._classes)} species that it "
                        "is scored on. Set NUM_CLASSES, or give the evaluator the model's species."
                    )
                self._found[field][self._positions[str(input["image_id"])]] = (
                    self._classes[found.pred_classes.numpy()],
                    found.pred_boxes.tensor.detach().double().numpy(),
                    found.scores.detach().double().numpy(),
                )

    def match(self, field: str = "instances", excluded: Container[int] = ()) -> Matches:
        """Match what this process has seen, without the images whose index is ``excluded``."""
        nothing = np.zeros(0, int), np.zeros((0, 4)), np.zeros(0)
        indices = [i for i in range(len(self.split.photos)) if i not in excluded]
        split = replace(self.split, photos=[self.split.photos[i] for i in indices])
        return Matches(split, Rows.join([self._found[field].get(i, nothing) for i in indices]))

    def evaluate(self) -> Results:
        for part in comm.gather(dict(self._found))[1:]:
            for field, photos in part.items():
                self._found[field].update(photos)
        if not comm.is_main_process():
            return {}
        matches = self.match()
        best = best_threshold(matches) or MIN_SCORE
        outcome = Outcome(matches, best if self.min_score is None else self.min_score)
        results: Results = OrderedDict()  # the type that DefaultTrainer asks
        if 0 < len(self.leakage.duplicates) < len(self.split.photos):
            results |= _score_ap(
                "bbox_without_duplicates", self.match(excluded=self.leakage.duplicates)
            )
        results |= _score_ap("bbox", matches)
        for field in self._found.keys() - {"instances"}:
            results[field.replace("instances", "bbox")] = self.match(field).average_precision()
        results["counts"] = {"min_score": outcome.threshold, "best_min_score": best}
        results["counts"] |= outcome.figures() | {"duplicates": len(self.leakage.duplicates)}
        if self.output_dir:
            self._write(Path(self.output_dir), results | _details(outcome), outcome)
        return results

    def _write(self, out: Path, results: Mapping[str, Any], outcome: Outcome) -> None:
        # First, since the page is what marks the other files as ours.
        image_count = len(self.split.photos)
        chosen_on = image_count if self.min_score is None else self.leakage.threshold_image_count
        write_report(out / "index.html", results, outcome, chosen_on, self.history)
        write_text(out / "results.json", json.dumps(_defined(results), indent=2))
        write_text(out / "coco_instances_results.json", json.dumps(outcome.matches.results))
        write_text(out / "coco_instances_labels.json", json.dumps(outcome.matches.labels))


def _score_ap(key: str, matches: Matches) -> Results:
    low, high = ap_interval(matches)
    return {key: matches.average_precision(), f"{key}_low": low, f"{key}_high": high}


def _details(outcome: Outcome) -> dict[str, Any]:
    split, sites = outcome.matches.split, {}
    if count_sites(split.photos) > 1:
        names, groups = np.unique([photo.site or "" for photo in split.photos], return_inverse=True)
        ap = ap_table(outcome.matches, groups, np.eye(len(names), dtype=int))
        for i, name in enumerate(names.tolist()):
            sites[name] = {"AP": ap["AP"][i], "AP50": ap["AP50"][i]} | outcome.figures(groups == i)
    return {
        "species": {name: outcome.figures(species=i) for i, name in enumerate(split.species)},
        "sites": sites,
        "confusion": {"species": split.species, "matrix": outcome.confusion().tolist()},
    }


def _defined(value: Any) -> Any:
    """JSON has no NaN, which is what a size or species with no boxes gets."""
    if isinstance(value, Mapping):
        return {key: _defined(x) for key, x in value.items()}
    return None if isinstance(value, float) and math.isnan(value) else value
