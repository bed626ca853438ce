"""Time the scan's back ends against a PyTorch loop, on a GPU if there is one.

On a CPU, it also shows that memory is linear in the length.
"""

import resource
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from torch import Tensor

from tibet_d2.hardware import best_device
from tibet_d2.layers.scan import scan_pytorch, scan_reference, selective_scan

BATCH, CHANNELS, STATE = 2, 256, 16
DEVICE = best_device()


def make_inputs(length: int) -> list[Tensor]:
    torch.manual_seed(0)
    u, delta = torch.randn(BATCH, length, CHANNELS), torch.rand(BATCH, length, CHANNELS).mul_(0.1)
    A = -torch.arange(1.0, STATE + 1).repeat(CHANNELS, 1)
    B, C = torch.randn(2, BATCH, length, STATE)
    return [x.to(DEVICE).requires_grad_() for x in (u, delta, A, B, C)]


def run(scan: Callable[..., Tensor], inputs: list[Tensor], backward: bool) -> None:
    with torch.set_grad_enabled(backward):
        y = scan(*inputs)
    if backward:
        torch.autograd.grad(y, inputs, y)
    if y.is_cuda:
        torch.cuda.synchronize()


def milliseconds(scan: Callable[..., Tensor], length: int, backward: bool) -> float:
    inputs = make_inputs(length)
    return 1000 * min(timeit.repeat(lambda: run(scan, inputs, backward), number=1, repeat=10))


def peak_mebibytes(length: int) -> float:
    """What forward and backward add to the peak of a process that already holds the inputs."""
    run(selective_scan, make_inputs(64), backward=True)
    inputs = make_inputs(length)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    run(selective_scan, inputs, backward=True)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    print(f"batch {BATCH}, {CHANNELS} channels, state {STATE}, on {DEVICE}")
    # Memory goes first: a new process inherits its parent's peak.
    for length in (32768, 65536, 131072) if DEVICE == "cpu" else ():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            peak = fresh.submit(peak_mebibytes, length).result()
        print(f"length {length:6}: peak {peak:5.0f} MiB, {1024 * peak / length:.1f} KiB a step")
    scans = {"loop": scan_reference, "plain PyTorch": scan_pytorch, "default": selective_scan}
    for length in (384, 1536, 6144):
        for name, backward in (("forward", False), ("forward + backward", True)):
            times = (f"{k} {milliseconds(x, length, backward):7.2f} ms" for k, x in scans.items())
            print(f"length {length:6}, {name:18}: {', '.join(times)}")


if __name__ == "__main__":
    main()
