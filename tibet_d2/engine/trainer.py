"""One optimisation step, and how many a run takes."""

import logging
import math
import time
from collections.abc import Iterable

from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer
from detectron2.engine.defaults import create_ddp_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import nn

from ..data.inputs import Input
from ..hardware import autocast
from .optimizer import build_optimizer

# The loop logs an exception's traceback and then raises it, even when it is a user's mistake.
logging.getLogger("detectron2.engine.train_loop").addFilter(lambda record: not record.exc_info)


def count_steps(cfg: CfgNode, photos: int, animals: int) -> int:
    """The run's length. By default it grows with the dataset, but more slowly."""
    solver = cfg.SOLVER
    if solver.EPOCHS < 0:
        return solver.MAX_ITER
    epochs = max(solver.MIN_EPOCHS, solver.EPOCH_SCALE * photos ** (-1 / 3))
    draws = solver.EPOCHS * photos or max(epochs * photos, solver.DRAWS_PER_ANIMAL * animals)
    return math.ceil(draws / solver.IMS_PER_BATCH)


class Trainer(SimpleTrainer):
    """Adds mixed precision on any device, and clipping of the whole gradient's norm.

    Each step is seeded by its number, so a continued run follows one that never stopped.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module, batches: Iterable[list[Input]]) -> None:
        parallel = create_ddp_model(model, broadcast_buffers=False, device_ids=None)
        super().__init__(parallel, batches, build_optimizer(cfg, model))
        self.cfg = cfg
        self._trained = [p for p in model.parameters() if p.requires_grad]

    def run_step(self) -> None:
        cfg, start = self.cfg, time.perf_counter()
        batch = next(self._data_loader_iter)
        data_time = time.perf_counter() - start
        seed_all_rng(hash((cfg.SEED, self.iter, comm.get_rank())) % 2**32)
        with autocast(cfg.MODEL.DEVICE, cfg.MODEL.PRECISION):
            losses = self.model(batch)
        self.optimizer.zero_grad()
        sum(losses.values()).backward()
        self._write_metrics(losses, data_time)  # stops at a loss that is not finite
        if cfg.SOLVER.CLIP_GRADIENTS.ENABLED:
            nn.utils.clip_grad_norm_(self._trained, cfg.SOLVER.CLIP_GRADIENTS.CLIP_VALUE)
        self.optimizer.step()
