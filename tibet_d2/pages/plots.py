"""Plots for pages. Users' text stays in the page, where the browser has a font for it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import ImageColor

from . import colour, data_uri


def rgb(index: int) -> str:
    """A species' colour, as Matplotlib takes it."""
    return "#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(colour(index)))


@contextmanager
def plot(plots: dict[str, str], title: str, **settings: Any) -> Iterator[Axes]:
    """Axes to draw on, which then become ``plots[title]``, an image's address."""
    figure = Figure((4.6, 3.2), layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    yield axes
    axes.set(**settings)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    plots[title] = data_uri(file.getvalue(), "image/svg+xml")
