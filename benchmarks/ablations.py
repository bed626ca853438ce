"""Train with each part changed in turn: ``ablations.py DATA CONFIG OUT [KEY VALUE ...]``.

The settings apply to every run, and so set the budget. It can be continued, and all runs share one
feature cache. With --jobs, set OMP_NUM_THREADS to each one's share of the cores.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import mean
from typing import Any

from detectron2.config import CfgNode

from tibet_d2.checkpoint import load_model_config
from tibet_d2.config import load_config
from tibet_d2.data.discover import training_splits
from tibet_d2.engine.batches import trainee
from tibet_d2.engine.curve import CachedPhotos
from tibet_d2.engine.train import train
from tibet_d2.inference.torch_network import TorchNetwork


def variants(cfg: CfgNode, pretrained: str | None) -> dict[str, list[Any]]:
    if cfg.MODEL.META_ARCHITECTURE == "MambaFusionDETR":
        larger = [3 * size // 2 for size in (cfg.INPUT.SIZE, cfg.MODEL.DINO.SIZE)]
        return {
            "whole": [],
            **{f"no {x}": [f"MODEL.FUSION.{x}", False] for x in ("SPC", "FMB", "BMB", "TEXT")},
            "1 decoder layer": ["MODEL.DETR.LAYERS", 1],
            "1.5 times the resolution": ["INPUT.SIZE", larger[0], "MODEL.DINO.SIZE", larger[1]],
        }
    return {
        "whole": [],
        **{f"no {x}": [f"MODEL.CECS.{x}", False] for x in ("CEM", "SCALING")},
        **({"pretrained": ["MODEL.CLIP.REGION_WEIGHTS", pretrained]} if pretrained else {}),
    }


def score(data: Path, config: str, run: Path, pairs: list[str]) -> dict[str, float]:
    if not (result := run / "ap.json").exists():
        cfg = load_config(config, [*pairs, "DATASETS.HOLD_OUT", "0.0", "OUTPUT_DIR", str(run)])
        photos, val = training_splits(data)
        assert val is not None, "DATA needs a validation split"
        train(cfg, photos, None)
        cfg = load_model_config(run / "model", pairs)
        model = TorchNetwork.load(cfg, run / "model").model
        model = trainee(cfg, model)
        sample = CachedPhotos(cfg, model, val.led_by(cfg.MODEL.SPECIES.NAMES))
        result.write_text(json.dumps(sample.average_precision(model)))
    return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("config")
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pretrained", help="region weights, for a further row of CECS-CLIP")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    args = parser.parse_args()
    shared = ["CACHE.DIR", args.out / "cache", *args.settings]
    rows = variants(load_config(args.config, args.settings), args.pretrained)
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        started = {
            name: [
                pool.submit(
                    score,
                    args.data,
                    args.config,
                    args.out / f"{name}, seed {seed}",
                    [str(x) for x in (*shared, *pairs, "SEED", seed)],
                )
                for seed in range(args.seeds)
            ]
            for name, pairs in rows.items()
        }
        print("| variant | AP | of each seed | AP50 |")
        for name, futures in started.items():
            runs = [x.result() for x in futures]
            each = ", ".join(f"{x['AP']:.1f}" for x in runs)
            ap, ap50 = (mean(x[key] for x in runs) for key in ("AP", "AP50"))
            print(f"| {name} | {ap:.1f} | {each} | {ap50:.1f} |", flush=True)


if __name__ == "__main__":
    main()
