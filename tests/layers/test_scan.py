import sys
import types

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from tibet_d2.layers import scan
from tibet_d2.layers.scan_cpu import BLOCK, CHUNK, scan_numba


def make_inputs(batch, length, channels, state, largest_step=1.0):
    torch.manual_seed(length)
    u, delta = torch.randn(batch, length, channels), torch.rand(batch, length, channels)
    A = -torch.rand(channels, state) * state
    return [u, delta * largest_step, A, *torch.randn(2, batch, length, state)]


def value_and_gradients(function, inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    y = function(*inputs)
    weights = torch.arange(y.numel()).view(y.shape).double().cos().to(y)
    return [y.detach(), *torch.autograd.grad(y, inputs, weights)]


def assert_matches_reference(function, inputs):
    expected = value_and_gradients(scan.scan_reference, [x.double() for x in inputs])
    for ours, wanted in zip(value_and_gradients(function, inputs), expected, strict=True):
        assert_close(ours.double(), wanted, rtol=1e-4, atol=2e-5 * (1 + wanted.abs().max().item()))


def test_reference_by_hand():
    ones = torch.ones(1, 3, 1)
    A = torch.tensor([[0.5]]).log()
    y = scan.scan_reference(torch.tensor([[[8.0], [0.0], [1.0]]]), ones, A, ones, 2 * ones)
    assert_close(y.flatten(), torch.tensor([16.0, 8.0, 6.0]))


@pytest.mark.parametrize("function", [scan_numba, scan.scan_pytorch])
@given(
    batch=st.integers(1, 3),
    length=st.integers(1, 3 * CHUNK),
    channels=st.integers(1, 2 * BLOCK + 5),
    state=st.integers(1, 16),
    largest_step=st.sampled_from([0.01, 1.0, 50.0]),
)
@example(batch=2, length=2 * CHUNK, channels=BLOCK + 1, state=16, largest_step=0.01)
def test_back_ends_agree_in_value_and_gradient(
    function, batch, length, channels, state, largest_step
):
    assert_matches_reference(function, make_inputs(batch, length, channels, state, largest_step))


def test_bf16_inputs_accumulate_in_fp32():
    inputs = [x.bfloat16() for x in make_inputs(1, 2000, 8, 4, largest_step=0.002)]
    expected = scan.scan_reference(*(x.double() for x in inputs))
    assert_close(scan.selective_scan(*inputs), expected.bfloat16())


def test_nan_is_not_hidden():
    inputs = make_inputs(1, 5, 4, 2)
    inputs[1][0, 2, 1] = torch.nan
    assert scan.selective_scan(*inputs)[0, :, 1].isnan().tolist() == [0, 0, 1, 1, 1]


def test_backward_keeps_far_less_than_every_state():
    inputs = [x.requires_grad_() for x in make_inputs(1, 1024, 64, 16)]
    y = scan_numba(*inputs)
    assert sum(x.numel() for x in y.grad_fn.saved_tensors) < 1024 * 64 * 16 / 4


def test_call_follows_mamba_ssm_conventions(monkeypatch):
    """The stand-in checks what the CUDA kernel checks, and computes with transformers' scan."""
    modeling = pytest.importorskip("transformers.models.mamba.modeling_mamba")
    if not hasattr(modeling, "mamba_selective_scan"):
        pytest.skip("this version of transformers has no scan with mamba-ssm's signature")

    def selective_scan_fn(u, delta, A, B, C):
        assert u.shape == delta.shape == (2, 12, 7)
        assert B.shape == C.shape == (2, 4, 7)
        assert all(x.stride(-1) == 1 and x.dtype == torch.float32 for x in (u, delta, A, B, C))
        return modeling.mamba_selective_scan(u, delta, A, B, C)

    module = types.SimpleNamespace(selective_scan_fn=selective_scan_fn)
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.selective_scan_interface", module)
    assert_matches_reference(scan.scan_mamba_ssm, make_inputs(2, 7, 12, 4))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("function", [scan.scan_pytorch, scan.scan_mamba_ssm])
@pytest.mark.parametrize("shape", [(2, 300, 64, 16), (1, 5000, 96, 8), (3, 1, 5, 1)])
def test_gpu_back_ends_agree_in_value_and_gradient(function, shape):
    if function is scan.scan_mamba_ssm and not scan.has_mamba_ssm():
        pytest.skip("needs mamba-ssm")
    assert_matches_reference(function, [x.cuda() for x in make_inputs(*shape)])


def test_autocast_does_not_lower_the_precision():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs = [x.to(device) for x in make_inputs(2, 50, 8, 4)]
    with torch.autocast(device, torch.bfloat16):
        found = scan.scan_pytorch(*inputs)
    assert_close(found, scan.scan_reference(*inputs), rtol=1e-4, atol=1e-4)


def test_threads_do_not_change_the_result():
    inputs, results = [x.requires_grad_() for x in make_inputs(3, 70, 300, 4)], []
    for threads in (4, 1):
        torch.set_num_threads(threads)
        y = scan_numba(*inputs)
        results.append((y, *torch.autograd.grad(y, inputs, y)))
    assert_close(*results)


def test_mamba_ssm_counts_only_with_its_kernel(monkeypatch):
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.selective_scan_interface", types)
    for kernel in (None, types):
        monkeypatch.setitem(sys.modules, "selective_scan_cuda", kernel)
        assert scan.has_mamba_ssm.__wrapped__() == bool(kernel)
