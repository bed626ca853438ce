"""Where a camera stood, and when it was working."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import NamedTuple


class Period(NamedTuple):
    """By the camera's clock. It includes both ends."""

    start: datetime
    end: datetime

    def contains(self, time: datetime) -> bool:
        return self.start <= time <= self.end

    def subtract(self, gaps: Iterable["Period"]) -> tuple["Period", ...]:
        """Return what remains outside ``gaps``, which may overlap or be empty."""
        remaining, start = [], self.start
        for gap in sorted(x for x in gaps if x.start < x.end):
            remaining.append(Period(start, min(gap.start, self.end)))
            start = max(start, gap.end)
        return tuple(x for x in (*remaining, Period(start, self.end)) if x.start < x.end)


@dataclass(frozen=True)
class Deployment:
    """A row of the deployments table or, with no table, a camera of which only ``id`` is known."""

    id: str
    periods: tuple[Period, ...] = ()  # from its start to its end, without outages
    nights: float | None = None
    directory: str = ""
    is_directory_stated: bool = False  # in the column `folder`, and not taken from ``id``
    location: str = ""
    zone: tzinfo | None = None  # of the camera's clock
    position: tuple[float, float] | None = None  # latitude and longitude

    def is_active(self, time: datetime) -> bool:
        return any(period.contains(time) for period in self.periods)
