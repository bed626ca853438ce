"""Assigning each file to exactly one camera or deployment."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import timedelta
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from ...data.folders import Parts, folded, strip_camera_made
from ...errors import UserError
from .deployments import Deployment
from .records import Capture

# A mistyped year leaves at least this long between a deployment's dates and its files.
MAX_IDLE_TIME = timedelta(days=360)

Cameras = dict[Deployment, list[Capture]]  # each one's captures, in order of time


class Assignment(NamedTuple):
    cameras: Cameras
    outside: list[Capture]  # taken while their deployment was not active


class _Match(NamedTuple):
    """The parts ``start:end`` of a directory, which are the ``directory`` of ``deployments``."""

    start: int
    end: int
    deployments: tuple[Deployment, ...]


def assign_to_directories(captures: Sequence[Capture]) -> Cameras:
    """With no table, each directory is a camera, apart from those that a camera created."""
    camera_of = strip_camera_made({x.directory for x in captures})
    groups = defaultdict(list)
    for capture in captures:
        groups[camera_of[capture.directory]].append(capture)
    cameras = defaultdict(list)
    for camera, group in groups.items():
        # 100RECNX and 101RECNX of one camera follow each other. 100PHOTO and 100VIDEO do not.
        by_suffix = defaultdict(list)
        for directory in (x.directory for x in group if x.directory != camera):
            by_suffix[directory[-1][3:]].append(directory)
        is_shared = any(_count_returns(x) > 1 for x in by_suffix.values())
        for capture in group:
            cameras["/".join(capture.directory if is_shared else camera) or "."].append(capture)
    return {Deployment(name): cameras[name] for name in sorted(cameras)}


def _count_returns(directories: Iterable[Hashable]) -> int:
    """Count how often a sequence returns to a directory. A clock reset causes at most one."""
    runs = [directory for directory, _ in groupby(directories)]
    return len(runs) - len(set(runs))


def assign_to_deployments(
    captures: Sequence[Capture],
    interpretations: Sequence[Sequence[Deployment]],
    file: Path,
    trust_dates: bool,
) -> Assignment:
    """Assign ``captures`` under the one of the table's ``interpretations`` that fits their times.

    Args:
        file: the table, for messages.
        trust_dates: accept a deployment whose dates reach ``MAX_IDLE_TIME`` beyond its files.
    """
    assignments, errors = [], []
    for deployments in interpretations:
        try:
            assignments.append(_assign(captures, deployments, file))
        except UserError as error:
            errors.append(error)
    if not assignments:
        raise errors[0]
    if len(interpretations) > 1:
        assignments = [x for x in assignments if 2 * len(x.outside) < len(captures)]
        if len(assignments) > 1:
            # One must fit closely, or a mistyped year could select the wrong order.
            idle_times = [max(map(_get_idle_time, x.cameras.items())) for x in assignments]
            closest, second, *_ = sorted(idle_times)
            if closest < MAX_IDLE_TIME / 2 and second >= MAX_IDLE_TIME:
                assignments = [assignments[idle_times.index(closest)]]
        if len(assignments) != 1:
            variants = next(x for x in zip(*interpretations, strict=True) if len(set(x)) > 1)
            raise UserError(
                f"{file}: the dates of {variants[0].id} could mean "
                f"{' or '.join(map(_format_dates, variants))}, and the capture times do not show "
                "whether the year, the day or the month is first. Write them as in 2021-03-27."
            )
    (assignment,) = assignments
    deployment, own = max(assignment.cameras.items(), key=_get_idle_time)
    if not trust_dates and _get_idle_time((deployment, own)) >= MAX_IDLE_TIME:
        raise UserError(
            f"{file}: {deployment.id} runs from {_format_dates(deployment)}, but its files are "
            f"from {own[0].time:%F} to {own[-1].time:%F}. Check the year, or give the outage in "
            "the columns Problem1_from and Problem1_to. If the camera was working throughout, add "
            "--trust-dates."
        )
    return assignment


def _format_dates(deployment: Deployment) -> str:
    return ", ".join(f"{x.start:%F} to {x.end:%F}" for x in deployment.periods)


def _get_idle_time(camera: tuple[Deployment, Sequence[Capture]]) -> timedelta:
    """Return how far a deployment's dates reach beyond its first or last file."""
    deployment, captures = camera
    if not captures:
        return timedelta()
    periods = deployment.periods
    return max(captures[0].time - periods[0].start, periods[-1].end - captures[-1].time)


def _assign(
    captures: Sequence[Capture], deployments: Sequence[Deployment], file: Path
) -> Assignment:
    """In ``1/2``, either name may be the deployment's. The captures decide, or it is an error."""
    camera_of = strip_camera_made(sorted({x.directory for x in captures}))
    is_one_camera = len(deployments) == 1 and len(assign_to_directories(captures)) == 1
    matches = _match_directories(camera_of, deployments, is_one_camera, file)
    rules: list[Callable[[_Match], tuple[int, int]]] = [
        lambda x: (x.start, -x.end),  # the highest
        lambda x: (-x.end, x.start),  # the deepest
    ]
    highest, deepest = ({k: min(x, key=rule) for k, x in matches.items()} for rule in rules)
    differing = [k for k in matches if highest[k].deployments != deepest[k].deployments]
    chosen = highest
    if differing:
        costs = [_compute_cost(captures, x, camera_of) for x in (highest, deepest)]
        if costs[0] == costs[1]:
            ids = " or ".join(x[differing[0]].deployments[0].id for x in (highest, deepest))
            raise UserError(
                f"{file}: the directory {'/'.join(differing[0])} could belong to {ids}. Give each "
                "row its whole path in a column `folder`."
            )
        chosen = highest if costs[0] < costs[1] else deepest
        _check_same_depth(chosen, file)

    assignment = Assignment({deployment: [] for deployment in deployments}, [])
    for capture in captures:
        active = [x for x in chosen[capture.directory].deployments if x.is_active(capture.time)]
        if len(active) > 1:
            raise UserError(
                f"{file}: {capture.file} could belong to {active[0].id} or {active[1].id}. "
                "Give the hour at which one ended and the other started."
            )
        (assignment.cameras[active[0]] if active else assignment.outside).append(capture)
    for deployment, own in assignment.cameras.items():
        # One camera's cards follow each other in time. Two cameras' files alternate.
        parents = ["/".join(x.directory[: chosen[x.directory].start]) for x in own]
        if _count_returns(parents):
            first, second, *_ = dict.fromkeys(parents)
            raise UserError(
                f"{file}: {deployment.id} fits folders in both {first}/ and {second}/. Give "
                "each a row, with its path in a column `folder`."
            )
    return assignment


def _check_same_depth(chosen: Mapping[Parts, _Match], file: Path) -> None:
    """Where ``1/2`` is deployment 2, ``1/3`` needs a row of its own, and is not deployment 1."""
    parents = {directory[: x.start] for directory, x in chosen.items()}
    for directory, x in chosen.items():
        if len(directory) > x.end and directory[: x.end] in parents:
            raise UserError(f"{file}: has no row for the folder {'/'.join(directory)}. Add one.")


def _compute_cost(
    captures: Sequence[Capture], chosen: Mapping[Parts, _Match], camera_of: Mapping[Parts, Parts]
) -> tuple[int, int, int]:
    """Rank a choice by files outside their dates, alternating directories, and unused rows."""
    directories, outside_count = defaultdict(list), 0
    for capture in captures:
        deployments = chosen[capture.directory].deployments
        directories[deployments[0].id].append(camera_of[capture.directory])
        outside_count += not any(x.is_active(capture.time) for x in deployments)
    return (
        outside_count,
        sum(_count_returns(x) > 0 for x in directories.values()),
        -len(directories),
    )


def _match_directories(
    camera_of: Mapping[Parts, Parts],
    deployments: Sequence[Deployment],
    is_one_camera: bool,
    file: Path,
) -> dict[Parts, list[_Match]]:
    """Find every run of each directory's parts that a row names."""
    rows = defaultdict(list)
    for x in deployments:
        rows[tuple(part for part in folded(x.directory).split("/") if part != ".")].append(x)
    for sharing in rows.values():
        _check_no_overlap(sharing, file)

    matches = {}
    for directory, camera in camera_of.items():
        parts = tuple(map(folded, directory))
        matched = [
            _Match(start, end, tuple(rows[parts[start:end]]))
            for start in range(len(parts))
            for end in range(start + 1, len(parts) + 1)
            if parts[start:end] in rows
        ]
        stated = [x for x in matched if x.start == 0 and x.deployments[0].is_directory_stated]
        matches[directory] = stated[-1:] or matched
        if not matched and not camera:  # detect ran on the card itself, which has no name
            only_row = deployments if is_one_camera else ()
            matches[directory] = [_Match(0, 0, tuple(x)) for x in [rows.get((), only_row)] if x]
        if not matches[directory]:
            names = ", ".join(x.directory for x in deployments[:5])
            raise UserError(
                f"{file}: has no row for the folder {'/'.join(camera) or '.'}. Its rows are for "
                f"{names}{', ...' * (len(deployments) > 5)}. Add one, or give that name in a "
                "column `folder`."
            )
    return matches


def _check_no_overlap(deployments: Sequence[Deployment], file: Path) -> None:
    """Deployments of one directory may share the day on which the card was changed."""
    periods = sorted((period, x.id) for x in deployments for period in x.periods)
    for (earlier, earlier_id), (later, later_id) in pairwise(periods):
        if earlier.end - later.start > timedelta(days=1):
            raise UserError(
                f"{file}: {earlier_id} and {later_id} have the same directory and overlapping "
                "dates, so their trap nights would count twice."
            )
