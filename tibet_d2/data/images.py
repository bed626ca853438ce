"""Finding and decoding photos. Sizes and pixels are always the upright photo's."""

import math
import stat
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile

from ..errors import UserError, first_line
from .dataset import Problem
from .folders import walk
from .high_bit_depth import is_high_bit_depth, read_high_bit_depth, scale_to_8_bits

pillow_heif.register_heif_opener(thumbnails=False)
Image.init()
# Pillow only identifies these formats. For EPS it would start Ghostscript.
_UNDECODABLE = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
FORMATS = [name for name in dict.fromkeys(("JPEG", *Image.ID)) if name not in _UNDECODABLE]
SUFFIXES = {".mpo"} | {suffix for suffix, name in Image.EXTENSION.items() if name in FORMATS}
MAX_PIXELS = 175_000_000  # the largest survey cameras have 150 million
_TOO_LARGE = f"it has over {MAX_PIXELS // 10**6} megapixels; cut it into parts"
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_JPEG_END = b"\xff\xd9"
SIDE_STEP = 64  # the coarsest stride of any backbone, so that a lone image needs no padding
MAX_STRETCH = 8  # of the longer side of a model's input, relative to INPUT.SIZE

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # below our own limit


class UnreadablePhoto(UserError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return str(self.problem)

    @property
    def problem(self) -> Problem:
        kind = "unreadable photo" if self.path.exists() else "missing photo"
        return Problem(kind, self.path, f"cannot be read: {self.reason}", True)


class Header(NamedTuple):
    size: tuple[int, int]
    orientation: int  # EXIF's: 1 is upright as stored, and from 5 on the sides are swapped


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_photos(folder: Path) -> list[Path]:
    return list(filter(is_photo, walk(folder))) if folder.is_dir() else []


def check_file(path: Path) -> None:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe would never answer
        raise ValueError("not a file")


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        check_file(path)
        with Image.open(path, formats=FORMATS) as image:
            check_pixels(*image.size)
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadablePhoto(path, _TOO_LARGE) from error
    except Image.UnidentifiedImageError as error:
        raise UnreadablePhoto(path, "not an image") from error
    except Exception as error:  # on damaged data, Pillow's decoders raise nearly every kind
        raise UnreadablePhoto(path, getattr(error, "strerror", "") or first_line(error)) from error


def _orientation(image: Image.Image) -> int:
    """Broken EXIF, which some cameras write, does not spoil the pixels."""
    with suppress(SyntaxError, struct.error):
        if (stated := image.getexif().get(ExifTags.Base.Orientation, 1)) in _TURNS:
            return int(stated)
    return 1


def read_header(path: Path) -> Header:
    with opened(path) as image:
        orientation = _orientation(image)
        # Pillow already reports a TIFF's size upright.
        turned = orientation >= 5 and image.format != "TIFF"
        return Header(image.size[::-1] if turned else image.size, orientation)


def read_photo(path: Path, needed: int | None = None) -> Image.Image:
    """Decode to RGB. A large JPEG comes out smaller, but with both sides ``needed`` or more."""
    with opened(path) as image:
        # A camera that loses power leaves zeros where the rest should be, and zeros decode.
        if image.format in ("JPEG", "MPO") and image.fp and _JPEG_END not in image.fp.read():
            raise ValueError("image file is truncated")
        if is_high_bit_depth(image):
            return upright_rgb(read_high_bit_depth(image, path))
        if needed:
            image.draft("RGB", (needed, needed))
        return upright_rgb(image)


def read_fitted(path: Path, size: int, keep_aspect: bool) -> tuple[Image.Image, tuple[int, int]]:
    """A photo with no more pixels than :func:`fitted_size` needs, and its full size."""
    full = read_header(path).size
    return read_photo(path, min(fitted_size(*full, size, keep_aspect))), full


def fitted_size(width: int, height: int, size: int, keep_aspect: bool) -> tuple[int, int]:
    """A square of ``size``, or about as many pixels in the photo's own proportions."""
    if not keep_aspect:
        return size, size
    stretch = min(max(math.sqrt(width / height), 1 / MAX_STRETCH), MAX_STRETCH)
    across, down = (SIDE_STEP * max(1, round(size * s / SIDE_STEP)) for s in (stretch, 1 / stretch))
    return across, down


def upright_rgb(image: Image.Image) -> Image.Image:
    image.load()  # which turns a TIFF by itself
    (declared_depth, *_) = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, [16])
    if (orientation := _orientation(image)) > 1:
        image = image.transpose(Image.Transpose[_TURNS[orientation]])
    if image.mode.startswith("I;16"):  # convert() would clip nearly every pixel to white
        image = scale_to_8_bits(np.asarray(image), declared_depth)
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no fixed range; save it with 8 or 16 bits")
    image = image.convert("RGB")
    image.info = {}  # or it would be turned again
    return image
