"""``tibet-d2 summarize``: tables of events and rates, a page, and a Camtrap DP package."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import numpy as np
from filelock import FileLock

from ...console import say
from ...errors import UserError
from ...knowledge.species import by_name, describe, name_key, read_species
from ...pages import render_page
from ...pages.plots import plot, rgb
from ..megadetector import RESULTS
from ..outputs import Outputs
from . import camtrap_dp, rates
from .assignment import Cameras, assign_to_deployments, assign_to_directories
from .cells import parse_zone
from .deployment_table import read_deployments
from .events import find_events
from .package_metadata import PackageMetadata
from .records import Run, read_run

SUSPECT_PAUSE = timedelta(days=180)
PAGE = "summary/index.html"
LOCK = ".summary.lock"


@dataclass(frozen=True)
class Options:
    gap: float  # minutes
    min_score: float
    deployments: Path | None
    timezone: str | None
    trust_dates: bool
    species_file: Path | None
    package: PackageMetadata


def summarize(folder: Path, options: Options) -> None:
    run = read_run(folder / RESULTS, options.min_score)
    cameras, notes = _find_cameras(run, folder, options)
    survey = {x: find_events(own, timedelta(minutes=options.gap)) for x, own in cameras.items()}
    detected = {label for camera in survey.values() for label in camera.unfiltered_counts}
    labels = sorted(detected.union(run.species))
    species_rows = rates.compute_rates(survey, labels)
    camera_rows = {x.id: rates.compute_rates({x: own}, labels) for x, own in survey.items()}
    recurring_rows = list(rates.build_recurring_rows(survey))
    tables: dict[str, Iterable[rates.Row]] = {
        "events": rates.build_event_rows(survey),
        "rates": ({"deployment": id} | row for id, rows in camera_rows.items() for row in rows),
        "species": species_rows,
        "recurring": recurring_rows,
    }
    package = None
    if options.deployments:
        names = _get_scientific_names(run, detected & {*run.species}, options.species_file, notes)
        package = camtrap_dp.Package(cameras, survey, names, run.detector, options.package)

    outputs = Outputs(folder)
    with FileLock(folder / LOCK):  # so that all of the outputs come from one command
        outputs.claim([PAGE, *(f"summary/{name}.csv" for name in tables)])
        if package:
            outputs.claim(camtrap_dp.FILES)
            package.write(outputs)
        for name, rows in tables.items():
            columns = rates.COLUMNS[name].split()
            outputs.write_table(f"summary/{name}.csv", columns, rows, rates.TEXT_COLUMNS)
        with outputs.open(PAGE) as file:
            render_page(
                file,
                "summary.html",
                gap=options.gap,
                nights=rates.count_nights(survey),
                notes=notes,
                detected=detected,
                species=species_rows,
                cameras=camera_rows,
                recurring=recurring_rows,
                plots=_plot_activity(survey, labels),
            )
    for note in notes:
        say(note)
    say(
        f"{sum(row['events'] for row in species_rows)} events at {len(cameras)} camera(s), without "
        f"{len(recurring_rows)} recurring box(es). See {folder / PAGE}"
    )
    if package:
        say(
            f"The Camtrap DP package is {folder / camtrap_dp.FOLDER}, under the license "
            f"{options.package.license}. {options.package.describe_coordinates()}"
        )


def _find_cameras(run: Run, folder: Path, options: Options) -> tuple[Cameras, list[str]]:
    """Return each camera's captures, and a note on each thing that the figures leave out."""
    if not run.captures:
        raise UserError(
            f"{folder / RESULTS}: no file has a capture time, so there can be no events."
        )
    notes = [f"{run.failed} file(s) could not be read, and are left out."] if run.failed else []
    if run.untimed:
        lost = sorted({x.label for own in run.untimed.values() for x in own})
        notes += [
            f"{len(run.untimed)} file(s) have no capture time, and are left out, such as "
            f"{next(iter(run.untimed))}. They show {', '.join(lost) or 'nothing'}."
        ]
    if options.deployments is None:
        notes += ["Without --deployments the effort is unknown, so there are no rates."]
        return assign_to_directories(run.captures), notes
    try:
        zone = parse_zone(options.timezone) if options.timezone else None
    except ValueError as error:
        raise UserError(f"--timezone {options.timezone!r} {error}") from error
    interpretations = read_deployments(options.deployments, zone)
    cameras, outside = assign_to_deployments(
        run.captures, interpretations, options.deployments, options.trust_dates
    )
    if outside:
        example = f"such as {outside[0].file}, of {outside[0].time}. Check the camera's clock."
        if len(outside) == len(run.captures):
            raise UserError(
                f"{options.deployments}: every file was taken outside its dates, {example}"
            )
        notes += [
            f"{len(outside)} file(s) were taken outside their deployment's dates or in an outage, "
            f"and are left out, {example}"
        ]
    if idle := [deployment.id for deployment, own in cameras.items() if not own]:
        notes += [f"These have no files here, so their nights are not counted: {', '.join(idle)}."]
    cameras = {deployment: own for deployment, own in cameras.items() if own}
    return cameras, notes + _describe_pauses(cameras)


def _describe_pauses(cameras: Cameras) -> list[str]:
    return [
        f"{deployment.id} has no file from {start:%F} to {end:%F}. If the camera was not working, "
        "give that outage in the table, or its rates are too low."
        for deployment, captures in cameras.items()
        for period in deployment.periods
        for start, end in pairwise(
            [period.start, *(x.time for x in captures if period.contains(x.time)), period.end]
        )
        if end - start > SUSPECT_PAUSE
    ]


def _get_scientific_names(
    run: Run, species: Collection[str], file: Path | None, notes: list[str]
) -> dict[str, str]:
    """The entries in ``file`` come first, then those of the run, and then the shipped ones."""
    shipped, given = (
        {x.name: x.scientific_name for x in describe(sorted(species), source) if x.scientific_name}
        for source in ("", str(file or ""))
    )
    own = by_name(read_species(file)) if file else {}
    names = shipped | run.scientific_names | {k: x for k, x in given.items() if name_key(k) in own}
    if unnamed := sorted(set(species) - names.keys()):
        notes += [
            f"The package has no scientific name for {', '.join(unnamed)}, and lists them as "
            "Animalia. Give each a scientific_name in a --species-file."
        ]
    return names


def _plot_activity(survey: rates.Survey, labels: list[str]) -> dict[str, str]:
    hours, plots = defaultdict(list), dict[str, str]()
    for event in (x for camera in survey.values() for x in camera.events if not x.recurring):
        hours[event.label].append(event.seen[0].time.hour)
    for label in sorted(hours):
        with plot(
            plots, label, xlabel="hour", ylabel="events", xlim=(0, 24), xticks=range(0, 25, 3)
        ) as axes:
            counts = np.bincount(hours[label], minlength=24)
            axes.bar(range(24), counts, 0.9, align="edge", color=rgb(labels.index(label)))
            axes.locator_params(axis="y", integer=True)
    return plots
