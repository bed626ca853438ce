"""AdamW, and Muon for the weight matrices."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

MOMENTUM = 0.9
NARROWEST = 16  # a matrix with fewer rows or columns, such as a classifier's, stays with AdamW
ADAMW_RMS = 0.2  # of a usual update. Muon's are scaled to it, so that one rate serves both.
NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.AdamW:
    """There is no decay on biases, norms or Mamba's ``A_log``."""
    solver = cfg.SOLVER
    decayed: list[nn.Parameter] = []
    free: list[nn.Parameter] = []
    matrices: list[nn.Parameter] = []
    for name, x in model.named_parameters():
        if not x.requires_grad:
            continue
        if x.dim() < 2 or not name.endswith("weight"):
            free.append(x)
        else:
            (matrices if solver.MUON and min(x.shape[:2]) >= NARROWEST else decayed).append(x)
    groups: list[dict] = [{"params": decayed}, {"params": free, "weight_decay": 0.0}]
    if matrices:
        groups.append({"params": matrices, "muon": True})
    return MuonAdamW(groups, solver.BASE_LR, weight_decay=solver.WEIGHT_DECAY, fused=True)


class MuonAdamW(torch.optim.AdamW):
    """Groups marked ``"muon"`` step along their momentum, with its singular values evened out.

    ``torch.optim.Muon`` takes no convolutions, and works in bf16, which is slow on most CPUs.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in (group for group in self.param_groups if group.get("muon")):
            for weight in (x for x in group["params"] if x.grad is not None):
                if not (state := self.state[weight]):  # AdamW loads no state without a step
                    state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
                mean = state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalise(weight.grad.lerp(mean, MOMENTUM).flatten(1))
                rate = group["lr"] * ADAMW_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape(weight.shape), alpha=rate)
                weight.grad = None  # so that AdamW passes over it
        return super().step(closure)


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values of about 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = x.addmm(gram.addmm(gram, gram, beta=b, alpha=c), x, beta=a)
    return x
