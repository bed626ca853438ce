"""Reading the tensors in a file from ``torch.save`` without importing anything that it names.

The file holds raw storages and an index in pickle's format. Every class and function
in that index is replaced by an inert record of its name and arguments.
"""

import pickle
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO, Any, BinaryIO

import torch
from torch import Tensor

from ..errors import UserError, first_line

_DTYPES = {
    "BFloat16Storage": torch.bfloat16,
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "ShortStorage": torch.int16,
}


class _Record(dict):
    """Stands for any object. It keeps the items that are set on it, as an ``OrderedDict`` would."""

    args: tuple = ()

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        pass

    def extend(self, items: Any) -> None:
        pass


class _IndexReader(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, Any] = {}  # of each storage, by name

    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Record,), {})

    def persistent_load(self, storage_id: Any) -> Any:
        self.dtypes[storage_id[2]] = _DTYPES.get(storage_id[1].__name__)
        return storage_id


def read_float_tensors(file: Path, prefix: str) -> dict[str, Tensor]:
    """Return the floating-point tensors whose keys, under ``"model"`` if any, have ``prefix``."""
    with file.open("rb") as opened:
        try:
            is_zip = opened.peek(2).startswith(b"PK")
            index, read_storage = _open_zip(opened) if is_zip else _open_stream(opened)
            read_storage, tensors = cache(read_storage), {}
            for key, record in index.get("model", index).items():
                if not key.startswith(prefix):
                    continue
                if type(record).__name__ == "_rebuild_parameter":
                    record = record.args[0]
                (_, storage_type, name, *_), offset, shape, strides = record.args[:4]
                if (dtype := _DTYPES[storage_type.__name__]).is_floating_point:
                    storage = torch.frombuffer(read_storage(name), dtype=dtype)
                    tensors[key] = storage.as_strided(shape, strides, offset)
            return tensors
        except Exception as error:  # a malformed index can raise nearly every kind
            raise UserError(f"{file}: not a file of plain weights: {first_line(error)}") from error


def _open_zip(file: BinaryIO) -> tuple[Any, Callable[[str], bytearray]]:
    """Return the index, and a function that reads a storage by name."""
    archive = zipfile.ZipFile(file)
    if any(x.compress_type != zipfile.ZIP_STORED for x in archive.infolist()):
        raise ValueError("it is compressed")
    top = archive.namelist()[0].partition("/")[0]
    index = _IndexReader(archive.open(f"{top}/data.pkl")).load()
    return index, lambda name: bytearray(archive.read(f"{top}/data/{name}"))


def _open_stream(file: BinaryIO) -> tuple[Any, Callable[[str], bytearray]]:
    """The same for the format before PyTorch 1.6: five pickles, and then each storage."""
    for _ in range(3):  # a magic number, a version, and facts about the system
        _IndexReader(file).load()
    reader = _IndexReader(file)
    index, names = reader.load(), _IndexReader(file).load()
    storages = {}
    for name in names:
        element_count = int.from_bytes(file.read(8), "little")
        storages[name] = bytearray(file.read(element_count * reader.dtypes[name].itemsize))
    return index, storages.__getitem__
