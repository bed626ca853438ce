"""Copies of photos with their detections drawn on."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from ..files import atomic_path
from ..pages import bare_jpeg, colour, fit_image
from ..pages.blur import blur_boxes
from .megadetector import Sighting

LONGEST_SIDE = 1280


def save_drawn(
    image: Image.Image,
    found: Iterable[Sighting],
    person_boxes: Iterable[Sequence[float]],
    labels: list[str],
    path: Path,
) -> None:
    """The copy has ``person_boxes`` blurred, and no metadata, so no GPS position."""
    if max(image.size) > LONGEST_SIDE:
        image = fit_image(image, (LONGEST_SIDE, LONGEST_SIDE))
    image = blur_boxes(image, person_boxes)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(max(12, max(image.size) // 50))
    for x in sorted(found, key=lambda x: x.score):  # the surest go on top
        left, top, width, height = (v * side for v, side in zip(x.box, image.size * 2, strict=True))
        own, label = colour(labels.index(x.label)), f" {x.label} {x.score:.2f} "
        draw.rectangle((left, top, left + width, top + height), outline=own, width=3)
        draw.rectangle(draw.textbbox((left, top), label, font), fill=own)
        draw.text((left, top), label, "white", font)
    with atomic_path(path) as partial:
        partial.write_bytes(bare_jpeg(image, 90))
