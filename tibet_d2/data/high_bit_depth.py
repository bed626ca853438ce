"""Decoding images with 16-bit samples, of which a sensor often fills only 10, 12 or 14 bits."""

import re
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

BIT_DEPTHS = 8, 10, 12, 14, 16
MAX_OUTLIER_FRACTION = 0.001
_COLOR_RAW_MODE = re.compile(r"(?:RGB[AX]?|[RGB]);16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def scale_to_8_bits(samples: np.ndarray, declared_depth: int = 16) -> Image.Image:
    """Scale ``samples`` [H, W] or [H, W, 3] from the sensor's depth to 8 bits.

    That is ``declared_depth`` if below 16, and otherwise the smallest of ``BIT_DEPTHS`` that holds
    all samples but a few hot pixels.
    """
    depths = [declared_depth] if declared_depth < 16 else BIT_DEPTHS
    outlier_count = int(MAX_OUTLIER_FRACTION * samples.size)
    depth = next((x for x in depths if np.count_nonzero(samples >= 2**x) <= outlier_count), 16)
    table = (np.arange(2**16) * 255 / (2**depth - 1)).clip(max=255).round().astype(np.uint8)
    return Image.fromarray(table[samples])


def is_high_bit_depth(image: ImageFile.ImageFile) -> bool:
    """Whether ``image``, not yet loaded, has 16-bit color samples, which Pillow truncates."""
    return bool(image.tile and _COLOR_RAW_MODE.fullmatch(_get_raw_mode(image.tile[0])))


def read_high_bit_depth(image: ImageFile.ImageFile, path: Path) -> Image.Image:
    """Decode ``image``, opened from ``path``, to 8-bit RGB with its EXIF data.

    Pillow keeps each sample's high byte. Decoding again in the other byte order gives the low one.
    """
    high = np.asarray(image)[..., :3].astype(np.uint16)
    with Image.open(path, formats=[str(image.format)]) as second:
        second.tile = list(map(_swap_byte_order, second.tile))
        low = np.asarray(second)[..., :3]
    scaled = scale_to_8_bits(high << 8 | low)
    scaled.getexif().update(image.getexif())
    return scaled


def _get_raw_mode(tile: ImageFile._Tile) -> str:
    return str(tile.args[0] if isinstance(tile.args, tuple) and tile.args else tile.args)


def _swap_byte_order(tile: ImageFile._Tile) -> ImageFile._Tile:
    raw_mode = _get_raw_mode(tile)
    swapped = raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]]
    return tile._replace(
        args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
    )
