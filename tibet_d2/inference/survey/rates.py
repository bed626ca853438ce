"""The rows of the summary's tables. The page and the CSV files both show these."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .deployments import Deployment
from .events import CameraEvents

Row = dict[str, Any]
Survey = Mapping[Deployment, CameraEvents]

_RATE_COLUMNS = """
    species events of_recurring_boxes trap_nights per_100_trap_nights
    events_with_recurring per_100_trap_nights_with_recurring"""
COLUMNS = {
    "events": """
        deployment species start end files most_at_once best_score best_file recurring_box""",
    "rates": f"deployment {_RATE_COLUMNS}",
    "species": f"{_RATE_COLUMNS} most_at_once",
    "recurring": "deployment species events first_file last_file left top width height",
}
TEXT_COLUMNS = "deployment", "species", "best_file", "first_file", "last_file"


def compute_rates(survey: Survey, labels: Collection[str]) -> list[Row]:
    """Return a row for each of ``labels``, over all the deployments of ``survey``."""
    nights = count_nights(survey)
    counts, unfiltered, max_counts = Counter[tuple[str, bool]](), Counter[str](), Counter[str]()
    for camera in survey.values():
        unfiltered += camera.unfiltered_counts
        for event in camera.events:
            counts[event.label, event.recurring] += 1
            if not event.recurring and len(event.seen) > max_counts[event.label]:
                max_counts[event.label] = max(max_counts[event.label], event.most_at_once)

    def compute_rate(event_count: int) -> float | None:
        return round(100 * event_count / nights, 2) if nights else None

    return [
        {
            "species": label,
            "events": counts[label, False],
            "of_recurring_boxes": counts[label, True],
            "trap_nights": nights and round(nights, 2),
            "per_100_trap_nights": compute_rate(counts[label, False]),
            "events_with_recurring": unfiltered[label],
            "per_100_trap_nights_with_recurring": compute_rate(unfiltered[label]),
            "most_at_once": max_counts[label],
        }
        for label in labels
    ]


def count_nights(deployments: Collection[Deployment]) -> float | None:
    """Return the total trap nights, or None if the effort is unknown."""
    known = [x.nights for x in deployments if x.nights is not None]
    if len(known) < len(deployments):
        return None
    total = float(sum(known))
    return int(total) if total.is_integer() else total


def build_event_rows(survey: Survey) -> Iterator[Row]:
    for deployment, camera in survey.items():
        for event in camera.events:
            best = event.surest
            yield {
                "deployment": deployment.id,
                "species": event.label,
                "start": event.seen[0].time,
                "end": event.seen[-1].time,
                "files": len({x.capture.file for x in event.seen}),
                "most_at_once": event.most_at_once,
                "best_score": best.sighting.score,
                "best_file": best.capture.file,
                "recurring_box": event.recurring,
            }


def build_recurring_rows(survey: Survey) -> Iterator[Row]:
    for deployment, camera in survey.items():
        for seen, occasion_count in camera.repeated:
            yield {
                "deployment": deployment.id,
                "species": ", ".join(sorted({x.sighting.label for x in seen})),
                "events": occasion_count,
                "first_file": seen[0].capture.file,
                "last_file": seen[-1].capture.file,
            } | dict(zip(("left", "top", "width", "height"), seen[0].sighting.box, strict=True))
