"""The evaluation's ``index.html``."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..files import write_text
from ..pages import render_page
from ..pages.plots import plot, rgb
from .counts import THRESHOLDS, Outcome, sweep
from .gallery import worst_false_alarms, worst_misses
from .intervals import resampled_unit

SAMPLE_AP = "sample/AP"  # in metrics.json: on some of the validation photos, during training
PERCENT = 0, 102


def write_report(
    path: Path,
    results: Mapping[str, Any],
    outcome: Outcome,
    threshold_image_count: int | None,
    history: Path | None,
) -> None:
    matrix, species = outcome.confusion(), outcome.matches.split.species
    present = {name: i for i, name in enumerate(species) if matrix[i].any() or matrix[:, i].any()}
    page = io.StringIO()
    render_page(
        page,
        "evaluation.html",
        **results,
        present=present,
        unit=resampled_unit(outcome.matches),
        threshold_image_count=threshold_image_count,
        plots=_curves(outcome),
        is_training_report=history is not None,
        training=_training_curves(history, results["bbox"]["AP"]) if history else {},
        misses=worst_misses(outcome),
        false_alarms=worst_false_alarms(outcome),
    )
    write_text(path, page.getvalue().encode(errors="replace").decode())  # a name may be any bytes


def is_training_report(page: Path) -> bool:
    return b"<h2>Training</h2>" in page.read_bytes()


def _curves(outcome: Outcome) -> dict[str, str]:
    matches, plots = outcome.matches, dict[str, str]()
    with plot(
        plots, "The threshold's trade-off", xlabel="score", ylabel="%", xlim=(0, 1), ylim=PERCENT
    ) as axes:
        for name, values in sweep(matches).items():
            axes.plot(THRESHOLDS, values, label=name)
        axes.axvline(outcome.threshold, color="grey", linestyle=":")
        axes.legend(frameon=False)
    labels = {"xlabel": "detection rate, %", "ylabel": "precision, %"}
    with plot(
        plots, "Each species, coloured as below", **labels, xlim=(0, 100), ylim=PERCENT
    ) as axes:
        for index, precision in enumerate(matches.precision[0, :, :, 0, 1].T):
            if precision.max() > -1:
                axes.plot(100 * matches.recalls, 100 * precision, color=rgb(index))
    return plots


def _training_curves(history: Path, last_ap: float) -> dict[str, str]:
    curves: dict[str, dict[int, float]] = defaultdict(dict)
    for line in history.read_text().splitlines() if history.exists() else ():
        with suppress(ValueError):  # a line that a kill cut short
            values = json.loads(line)
            for key, value in values.items():
                curves[key][values["iteration"] + 1] = value  # a continued run repeats some steps
    plots: dict[str, str] = {}
    if not curves["total_loss"]:
        return plots
    steps = max(curves["total_loss"])
    with plot(plots, "Loss", xlabel="step", xlim=(0, None), ylim=(0, None)) as axes:
        axes.plot(*zip(*sorted(curves["total_loss"].items()), strict=True), marker=".")
    with plot(plots, "Validation AP", xlabel="step", xlim=(0, None), ylim=PERCENT) as axes:
        named = {
            "a sample of the photos": curves[SAMPLE_AP],
            "all": curves["bbox/AP"] | {steps: last_ap},
        }
        for name, points in named.items():
            if points:
                axes.plot(*zip(*sorted(points.items()), strict=True), marker="o", label=name)
        axes.legend(frameon=False, loc="lower right")
    return plots
