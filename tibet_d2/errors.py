"""The errors that commands show without a traceback."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake that the user can put right. The message names the file, cause and way out."""


class MissingDetectron2(ModuleNotFoundError):
    pass


@contextmanager
def plain_errors() -> Iterator[None]:
    """End a command on a user's mistake, a failure of the disk or Ctrl-C, with no traceback."""
    try:
        with needs_detectron2():
            yield
    except (MissingDetectron2, UserError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: out of memory.")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}"
        )


@contextmanager
def needs_detectron2() -> Iterator[None]:
    """pip cannot install it, so say what can."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("detectron2", "torch"):
            raise
        raise MissingDetectron2(
            "Detectron2 is missing. Get it with `conda install -c conda-forge detectron2`, or use "
            "./run in tibet_d2's checkout, which installs everything.",
            name=error.name,
        ) from None


def first_line(error: BaseException) -> str:
    """A library's error, cut short enough to quote in a :class:`UserError`."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
