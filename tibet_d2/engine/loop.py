"""The training loop, with its checkpoints, for any model."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.engine import hooks
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import JSONWriter, TensorboardXWriter
from torch import nn

from ..checkpoint import check_encoder_ids, encoder_ids, load_strictly, load_weights
from ..console import say
from ..data.dataset import Photo, Split
from ..errors import UserError, first_line
from ..evaluation.evaluator import Results
from ..hardware import choose_precision
from ..model_config import pin_revisions
from ..model_folder import find_model
from ..modeling.build import build_model
from .batches import OWN_CACHE, trainee, training_batches
from .curve import SampleCurve
from .hooks import PeriodicSave, TrainingProgress, WeightAverage
from .run_folder import CHECKPOINT, claimed, read_checkpoint, run_identity, write_checkpoint
from .settings import check_new_run
from .trainer import Trainer

METRICS = "metrics.json"

Deliver = Callable[[nn.Module], Results | None]


def fit(
    cfg: CfgNode, photos: Sequence[Photo], deliver: Deliver, result: Path, val: Split | None = None
) -> None:
    """Train, or go on training, in ``cfg.OUTPUT_DIR``.

    ``deliver`` gets the averaged model at each ``TEST.EVAL_PERIOD`` and at the end, and writes
    ``result``. AP on a sample of ``val`` is logged on the way.
    """
    run = Path(cfg.OUTPUT_DIR)
    with claimed(run) if comm.is_main_process() else nullcontext():
        _run(cfg, photos, deliver, result, val)
        if comm.is_main_process():
            shutil.rmtree(run / OWN_CACHE, ignore_errors=True)
            say(f"The model is in {result}")


def _run(
    cfg: CfgNode, photos: Sequence[Photo], deliver: Deliver, result: Path, val: Split | None
) -> None:
    run, identity = Path(cfg.OUTPUT_DIR), run_identity(cfg, photos)
    saved = read_checkpoint(run, identity)
    if result.exists() and not saved:
        raise UserError(f"{run}: already holds a model. Train into another folder.")
    start = saved["trainer"]["iteration"] + 1 if saved else 0
    if not (saved or cfg.MODEL.WEIGHTS):
        check_new_run(cfg)
    seed_all_rng(cfg.SEED)
    encoders = saved.get("encoders", {}) if saved else {}
    pin_revisions(cfg, encoders)
    model = build_model(cfg)
    if saved:
        check_encoder_ids(model, encoders, run / CHECKPOINT)
        load_strictly(model, saved["model"], run / CHECKPOINT)
    elif cfg.MODEL.WEIGHTS:
        load_weights(model, find_model(cfg.MODEL.WEIGHTS), for_inference=False)
    _announce(cfg, model, len(photos), start)

    wrapped, unfinished = trainee(cfg, model), start < cfg.SOLVER.MAX_ITER
    batches = training_batches(cfg, wrapped, photos, start) if unfinished else []
    trainer = Trainer(cfg, wrapped, batches)
    average = WeightAverage(model, cfg.SOLVER.EMA_DECAY)

    def save_checkpoint() -> None:
        state = {"model": model.state_dict(), "trainer": trainer.state_dict()}
        write_checkpoint(run, identity, state | {"encoders": encoder_ids(model)})

    def deliver_average() -> Results | None:
        if comm.is_main_process() and not (run / CHECKPOINT).exists():
            save_checkpoint()  # a result without one would be taken for another run's
        with average.applied():
            if comm.get_world_size() > 1:  # each has batch-norm statistics of its own
                own = {key: x.cpu() for key, x in model.state_dict().items()}
                model.load_state_dict(comm.all_gather(own if comm.is_main_process() else {})[0])
            return deliver(model)

    schedule = hooks.LRScheduler(scheduler=build_lr_scheduler(cfg, trainer.optimizer))
    trainer.register_hooks([schedule, average])
    if comm.is_main_process():
        saver = PeriodicSave(save_checkpoint, cfg.SOLVER.CHECKPOINT_PERIOD)
        curve = SampleCurve(cfg, wrapped, val, average.applied) if val and unfinished else None
        trainer.register_hooks([curve, saver, TrainingProgress()])
    trainer.register_hooks([hooks.EvalHook(cfg.TEST.EVAL_PERIOD, deliver_average)])
    if comm.is_main_process():
        writers = [JSONWriter(str(run / METRICS)), TensorboardXWriter(str(run))]
        trainer.register_hooks([hooks.PeriodicWriter(writers)])
    if saved:
        trainer.load_state_dict(saved["trainer"])
    try:
        trainer.train(start, cfg.SOLVER.MAX_ITER)
    except FloatingPointError as error:
        raise UserError(f"{first_line(error)} Try a lower SOLVER.BASE_LR.") from error
    except KeyboardInterrupt:
        say(
            "Stopped. The same command continues from the last checkpoint; there is one every "
            f"{cfg.SOLVER.CHECKPOINT_PERIOD} steps."
        )
        raise


def _announce(cfg: CfgNode, model: nn.Module, photos: int, start: int) -> None:
    total = sum(p.numel() for p in model.parameters())
    trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
    precision = choose_precision(cfg.MODEL.DEVICE, cfg.MODEL.PRECISION)
    say(f"{photos} photos of {', '.join(cfg.MODEL.SPECIES.NAMES) or 'unnamed animals'}.")
    say(
        f"Training {trained / 1e6:.1f} M of {total / 1e6:.1f} M parameters for "
        f"{cfg.SOLVER.MAX_ITER} steps, on {cfg.MODEL.DEVICE} in {precision}."
    )
    if start:
        say(f"Continuing after step {start}.")
