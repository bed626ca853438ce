"""The processes that ``torchrun`` starts. A lone process never imports PyTorch for this."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import chain, islice
from typing import Any

PATIENCE = timedelta(days=1)  # one process may wait for another's long video, or its feature cache
ITEMS_PER_ROUND = 16


def launched() -> bool:
    return {"RANK", "LOCAL_RANK", "MASTER_ADDR"} <= os.environ.keys() and count() > 1


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def count_threads() -> int:
    """The cores that this process may use."""
    if (stated := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(stated))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def joined(device: str = "cpu") -> Iterator[None]:
    """Give each process its own GPU, and Detectron2's ``comm`` its groups.

    ``device`` is where the tensors are that they will exchange.
    """
    if not launched():
        yield
        return
    import torch
    import torch.distributed as dist
    from detectron2.utils import comm

    from .console import mute

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("nccl" if device.startswith("cuda") else "gloo", timeout=PATIENCE)
    try:
        machines = from_all(dist.get_rank() - int(os.environ["LOCAL_RANK"]))
        ranks = [[i for i, x in enumerate(machines) if x == one] for one in sorted({*machines})]
        comm._LOCAL_PROCESS_GROUP = dist.new_subgroups_by_enumeration(ranks, PATIENCE)[0]
        if not comm.is_main_process():
            mute()
        yield
        comm.synchronize()
    finally:
        dist.destroy_process_group()


def is_first() -> bool:
    return not launched() or os.environ["RANK"] == "0"


def from_first[T](value: T) -> T:
    """What the first process gives."""
    return from_all(value if is_first() else None)[0]


def from_all(value: Any) -> list[Any]:
    if not launched():
        return [value]
    import torch.distributed as dist

    values = [None] * count()
    dist.all_gather_object(values, value, _patient_group())
    return values


def share[T](items: list[T]) -> list[T]:
    """Those that are this process's to do."""
    return items[int(os.environ["RANK"]) :: count()] if launched() else items


def collect[T](results: Iterable[T], total: int) -> Iterator[T]:
    """The first process gets everyone's results, as they come. ``total`` items were shared."""
    if not launched():
        yield from results
        return
    from detectron2.utils import comm

    results = iter(results)
    for _ in range(0, total, ITEMS_PER_ROUND * count()):
        own = list(islice(results, ITEMS_PER_ROUND))
        yield from chain.from_iterable(comm.gather(own, group=_patient_group()))


@cache
def _patient_group() -> Any:
    """Beside NCCL, Detectron2's own group for objects waits only half an hour."""
    import torch.distributed as dist

    return dist.new_group(timeout=PATIENCE, backend="gloo")
