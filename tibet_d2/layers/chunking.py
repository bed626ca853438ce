"""Bounding the memory of a computation whose rows are independent."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def map_row_chunks(
    function: Callable[[slice], tuple[Tensor, ...]], row_count: int, chunk_size: int, dim: int = 0
) -> tuple[Tensor, ...]:
    """Return ``function(slice(None))``, computed in chunks of at most ``chunk_size`` rows.

    Where there are several chunks, each one's activations are recomputed in the backward pass and
    not stored. A traced graph takes all rows at once, since their number varies.

    Args:
        function: maps a slice of the rows to tensors, which are concatenated along ``dim``.
    """
    if torch.jit.is_tracing() or row_count <= chunk_size:
        return function(slice(None))
    chunks = [
        checkpoint(function, slice(start, start + chunk_size), use_reentrant=False)
        for start in range(0, row_count, chunk_size)
    ]
    return tuple(torch.cat(parts, dim) for parts in zip(*chunks, strict=True))
