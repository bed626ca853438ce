import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tibet_d2.config import load_config
from tibet_d2.engine.optimizer import MOMENTUM, build_optimizer, orthogonalise


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_an_update_keeps_its_singular_vectors_and_evens_their_values(shape):
    u, _, v = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = u.T @ orthogonalise(u * torch.logspace(0, -2, 16) @ v) @ v.T
    assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert values.diag().min() > 0.6 and values.diag().max() < 1.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="PyTorch has it from 2.9")
def test_it_steps_as_pytorchs_muon_and_adamw_do():
    cfg = load_config("mamba_fusion", ["SOLVER.MUON", "True", "SOLVER.BASE_LR", "0.01"])
    ours = nn.Sequential(nn.Conv2d(16, 32, 3), nn.Linear(32, 4))
    ours = ours.to(memory_format=torch.channels_last)
    theirs = [nn.Parameter(x.detach().clone()) for x in ours.parameters()]
    theirs[0] = nn.Parameter(theirs[0].flatten(1))
    shared = {"lr": 0.01, "weight_decay": cfg.SOLVER.WEIGHT_DECAY}
    optimizers = (
        build_optimizer(cfg, ours),
        torch.optim.Muon(theirs[:1], momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW([theirs[2]], **shared),
        torch.optim.AdamW(theirs[1::2], lr=0.01, weight_decay=0),
    )
    start = copy.deepcopy(theirs)
    for _ in range(4):
        for a, b in zip(ours.parameters(), theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.reshape(b.shape).clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, first in zip(ours.parameters(), theirs, start, strict=True):
        assert (a.reshape(b.shape) - b).norm() < 0.03 * (b - first).norm()  # theirs is in bf16
