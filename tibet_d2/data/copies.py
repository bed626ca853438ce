"""Near-copies: photos whose coarse structure is the same, whatever their size, tone or mirroring.

A photo's signature is its lowest spatial frequencies, each weighted by its frequency. Unweighted,
every photo of a bright sky over dark ground would look like every other.
"""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

SIDE, FREQUENCIES = 32, 12
LENGTH = FREQUENCIES**2
ALIKE = 0.9  # cosine; copies reach 0.99, and other photos of the same species stay below 0.7
BANNER = 0.1  # of the height, above and below, where every camera of a make prints the same
FAINTEST = 200  # a signature's norm, in grey levels: a blank frame resembles nothing
_WEIGHTS = np.hypot(*np.mgrid[:FREQUENCIES, :FREQUENCIES]).astype(np.float32)
_MIRROR = np.resize(np.array([1, -1], np.float32), LENGTH)
_CELLS_AT_ONCE = 2**24
_JOIN_BLOCK_SIZE = 128


def signature(image: Image.Image) -> np.ndarray:
    middle = 0, BANNER * image.height, image.width, (1 - BANNER) * image.height
    grey = image.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX, middle)
    spectrum = dctn(np.asarray(grey, np.float32), norm="ortho")[:FREQUENCIES, :FREQUENCIES]
    weighted = (spectrum * _WEIGHTS).ravel()
    return weighted / max(np.linalg.norm(weighted), FAINTEST)


def _likeness(rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    step = max(1, _CELLS_AT_ONCE // max(len(columns), 1))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        yield start, np.maximum(block @ columns.T, (block * _MIRROR) @ columns.T)


def originals(signatures: np.ndarray, among: np.ndarray, alike: float = ALIKE) -> dict[int, int]:
    """For each of ``signatures`` that is a near-copy, the closest one ``among`` the others."""
    return {
        start + int(row): int(block[row].argmax())
        for start, block in _likeness(signatures, among)
        for row in np.flatnonzero((block > alike).any(1))
    }


def join_copies(groups: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """``groups`` numbers each photo's group. Those that share a near-copy become one.

    A fixed camera's frames are all alike, so the pairs are quadratic in number. Only those that
    join two groups are listed, and a block within one group is not compared with that group.
    """
    for start in range(0, len(signatures), _JOIN_BLOCK_SIZE):
        block = slice(start, start + _JOIN_BLOCK_SIZE)
        columns = np.arange(start, len(signatures))
        if (groups[block] == groups[start]).all():
            columns = columns[groups[start:] != groups[start]]
        for offset, similarity in _likeness(signatures[block], signatures[columns]):
            row_groups = groups[block][offset : offset + len(similarity), None]
            rows, indices = np.nonzero((similarity > ALIKE) & (row_groups != groups[columns]))
            if len(rows):
                groups = join(groups, start + offset + rows, columns[indices])
    return groups


def join(groups: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Make one group of those of each pair of photos."""
    edges = np.ones(len(first), bool), (groups[first], groups[second])
    return connected_components(coo_array(edges, (len(groups),) * 2), directed=False)[1][groups]
