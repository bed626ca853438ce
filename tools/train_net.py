#!/usr/bin/env python
"""Train or evaluate with Detectron2's usual flags.

The data is ``--data``, or else the registered ``DATASETS.TRAIN`` and ``DATASETS.TEST``, or else a
small synthetic set. A run already in ``OUTPUT_DIR`` continues, with or without ``--resume``.
"""

from argparse import Namespace
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import default_argument_parser, launch
from detectron2.utils import comm

from tibet_d2.checkpoint import load_model_config
from tibet_d2.config import load_config
from tibet_d2.console import mute, say
from tibet_d2.data.catalog import read_registered
from tibet_d2.data.discover import evaluation_split, find_train_split
from tibet_d2.data.register import register_datasets
from tibet_d2.data.synthetic import write_synthetic
from tibet_d2.engine.evaluate import evaluate_saved
from tibet_d2.engine.pretrain import pretrains
from tibet_d2.engine.run_folder import CHECKPOINT
from tibet_d2.engine.train import train, train_on
from tibet_d2.errors import UserError, plain_errors
from tibet_d2.model_folder import find_model
from tibet_d2.processes import PATIENCE, joined


def synthetic_data(cfg: CfgNode) -> Path:
    say("No dataset is named, so this uses a synthetic one. Give yours with --data.")
    folder = Path(cfg.OUTPUT_DIR, "synthetic")
    if comm.is_main_process():
        write_synthetic(folder)
    comm.synchronize()
    return folder


def load_eval_config(cfg: CfgNode, model_directory: Path, overrides: list[str]) -> CfgNode:
    """Return the model's config, with the hardware and threshold of ``cfg`` and ``overrides``."""
    say(f"Evaluating with the settings in {model_directory / 'config.yaml'}")
    trained = load_model_config(model_directory, overrides)
    trained.MODEL.DEVICE, trained.MODEL.PRECISION = cfg.MODEL.DEVICE, cfg.MODEL.PRECISION
    trained.DATALOADER.NUM_WORKERS = cfg.DATALOADER.NUM_WORKERS
    trained.TEST.MIN_SCORE = cfg.TEST.MIN_SCORE  # None keeps the model's
    return trained


@plain_errors()
def main(args: Namespace) -> None:
    cfg = load_config(args.config_file or "cecs_clip", args.opts)
    if not comm.is_main_process():
        mute()
    register_datasets()
    with joined(cfg.MODEL.DEVICE):
        run(cfg, args)


def run(cfg: CfgNode, args: Namespace) -> None:
    sets, data = cfg.DATASETS, args.data
    if args.eval_only:
        folder = find_model(cfg.MODEL.WEIGHTS or cfg.OUTPUT_DIR)
    if not (data or sets.TRAIN or sets.TEST):
        data = synthetic_data(cfg)
    elif pretrains(cfg) and not data:
        raise UserError("Pretraining takes a folder of photos: give --data.")
    elif not (data or (sets.TEST if args.eval_only else sets.TRAIN)):
        raise UserError(f"Give --data, or set DATASETS.{'TEST' if args.eval_only else 'TRAIN'}.")

    if args.eval_only:
        split = evaluation_split(data, None) if data else read_registered(sets.TEST)
        out = Path(cfg.OUTPUT_DIR, "eval")
        if Path(cfg.OUTPUT_DIR, CHECKPOINT).exists() or Path(cfg.OUTPUT_DIR, "model").exists():
            out = out.with_name("inference")  # `eval` holds the training report
        read_train = find_train_split(data) if data else None
        evaluate_saved(load_eval_config(cfg, folder, args.opts), folder, split, out, read_train)
    elif data:
        train_on(cfg, data)
    else:
        train(cfg, read_registered(sets.TRAIN), read_registered(sets.TEST) if sets.TEST else None)


if __name__ == "__main__":
    parser = default_argument_parser(epilog=__doc__)
    parser.add_argument("--data", type=Path, help="a dataset's folder, YOLO .yaml or COCO .json")
    args = parser.parse_args()
    if args.num_gpus > max(torch.cuda.device_count(), 1):
        parser.error(
            f"--num-gpus is {args.num_gpus}, and PyTorch finds {torch.cuda.device_count()}"
        )
    launch(
        main, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (args,), PATIENCE
    )
