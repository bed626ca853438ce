"""Pages that are one file each, work offline, and keep users' text as text."""

import base64
import io
import math
from pathlib import Path
from typing import Any, TextIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image


def colour(index: int) -> str:
    """Of a species. Neighbours differ, however many there are."""
    return f"hsl({(210 + 137 * index) % 360}, 65%, 42%)"


def number(value: float | None, digits: int = 1, unit: str = "") -> str:
    return "\N{EN DASH}" if value is None or math.isnan(value) else f"{value:,.{digits}f}{unit}"


def trim_zeros(value: float | None) -> str:
    """Format ``value`` with up to two decimals, as the CSV files hold it."""
    return number(value, 2).rstrip("0").removesuffix(".")


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def fit_image(image: Image.Image, bounds: tuple[int, int]) -> Image.Image:
    """Scale ``image`` to fit ``bounds``. Unlike Pillow's functions, it leaves no side at 0."""
    scale = min(bounds[0] / image.width, bounds[1] / image.height)
    size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.0)


def bare_jpeg(image: Image.Image, quality: int = 80) -> bytes:
    """With no metadata, so no GPS position."""
    file = io.BytesIO()
    Image.frombytes("RGB", image.size, image.tobytes()).save(file, "JPEG", quality=quality)
    return file.getvalue()


_templates = Environment(
    loader=PackageLoader(__name__, ""),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(number=number, trim_zeros=trim_zeros, colour=colour)


def render_page(file: TextIO, template: str, **values: Any) -> None:
    file.writelines(_templates.get_template(template).generate(values))


def is_page(path: Path, title: str) -> bool:
    """Whether we wrote it, with a title that begins so."""
    with path.open("rb") as file:
        start = file.read(1024)
    return b'content="tibet_d2"' in start and f"<title>{title}".encode() in start
