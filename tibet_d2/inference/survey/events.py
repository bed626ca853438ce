"""Independent events: one species at one camera, until a gap passes without it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from ..megadetector import Sighting
from .records import Capture
from .repeated import find_repeated_detections


class Seen(NamedTuple):
    time: datetime
    capture: Capture
    sighting: Sighting


@dataclass(slots=True)
class Event:
    seen: list[Seen]
    recurring: bool = False  # it has only repeated detections, and counts towards no rate

    @property
    def label(self) -> str:
        return self.seen[0].sighting.label

    @property
    def most_at_once(self) -> int:
        return max(Counter((x.capture.file, x.sighting.frame) for x in self.seen).values())

    @property
    def surest(self) -> Seen:
        return max(self.seen, key=lambda x: x.sighting.score)


class RepeatedDetection(NamedTuple):
    """The detections of one static object, such as a rock."""

    seen: list[Seen]
    occasion_count: int


class CameraEvents(NamedTuple):
    events: list[Event]  # those of repeated detections too, in order of time
    repeated: list[RepeatedDetection]
    unfiltered_counts: Counter[str]  # by label, if the repeated detections are animals after all


def find_events(captures: Sequence[Capture], gap: timedelta) -> CameraEvents:
    """Find the events of one camera. A repeated detection neither joins nor enlarges any."""
    seen = sorted(
        (Seen(x.time_of(s), x, s) for x in captures for s in x.sightings), key=lambda x: x.time
    )
    clusters = find_repeated_detections(
        [x.sighting.box for x in seen], [x.time for x in seen], [x.sighting.label for x in seen]
    )
    repeated = [RepeatedDetection([seen[i] for i in x.indices], x.occasion_count) for x in clusters]
    unfiltered = _group_events(seen, gap)
    events = unfiltered
    if static := {id(x) for cluster in repeated for x in cluster.seen}:
        events = _group_events((x for x in seen if id(x) not in static), gap)
        events += [Event(x.seen, True) for x in unfiltered if static.issuperset(map(id, x.seen))]
        events.sort(key=lambda x: x.seen[0].time)
    return CameraEvents(events, repeated, Counter(x.label for x in unfiltered))


def _group_events(seen: Iterable[Seen], gap: timedelta) -> list[Event]:
    events, latest = [], dict[str, Event]()
    for x in seen:
        event = latest.get(x.sighting.label)
        if event is None or x.time - event.seen[-1].time > gap:
            events.append(event := Event([]))
            latest[x.sighting.label] = event
        event.seen.append(x)
    return events
