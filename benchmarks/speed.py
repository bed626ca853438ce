"""Time our detectors beside their peers, on the CPU: ``speed.py PHOTOS DATA MODEL [MODEL ...]``.

PHOTOS are camera-trap frames, and DATA a dataset with the models' species. The networks take
turns, so that each ratio compares passes made within seconds of each other.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.utils.events import EventStorage
from folder import run_command
from peers import faster_rcnn, yolo
from PIL import Image
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import box_convert

from tibet_d2 import Detector
from tibet_d2.data.discover import training_splits
from tibet_d2.data.images import find_photos, read_photo
from tibet_d2.data.inputs import labelled_input, to_tensor
from tibet_d2.encoders import PretrainedDetector
from tibet_d2.engine.batches import cached_views, trainee
from tibet_d2.hardware import configure_malloc
from tibet_d2.inference.torch_network import TorchNetwork

FASTER_RCNN, MEGADETECTOR = "Faster R-CNN R50-FPN", "MegaDetector-v5-sized"
PYTORCH = ["MODEL.RUNTIME", "pytorch", "MODEL.PRECISION", "fp32"]
SIZES = {"0.3 MP": (640, 480), "3 MP": (2048, 1536), "12 MP": (4000, 3000)}
BATCH = 2


class Runner(NamedTuple):
    run: Callable[[], object]
    module: nn.Module | None = None


def clock(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def take_turns(runs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, np.ndarray]:
    """Seconds, after a round to warm up."""
    seconds = [[clock(run) for run in runs.values()] for _ in range(rounds + 1)]
    return dict(zip(runs, np.array(seconds[1:]).T, strict=True))


def spread(values: np.ndarray, form: str = ".1f") -> str:
    return f"{np.median(values):{form}} ({values.min():{form}} to {values.max():{form}})"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def pixels(photo: Path, width: int, height: int) -> torch.Tensor:
    return to_tensor(read_photo(photo).resize((width, height)), "RGB")


def peer_runners(photo: Path) -> dict[str, Runner]:
    """Each at its usual input size, channels last, and with its batch norms folded if it can be."""
    layout: dict[str, Any] = {"memory_format": torch.channels_last}
    rcnn = faster_rcnn(80)[1].eval()
    detr = PretrainedDetector("facebook/detr-resnet-50").to(**layout)
    image = pixels(photo, 1067, 800)
    runners = {
        FASTER_RCNN: Runner(partial(rcnn, [{"image": image}]), rcnn),
        "DETR-R50": Runner(partial(detr, image / 255), detr),
    }
    for name, kind, size in (
        (MEGADETECTOR, "yolov5x6", (1280, 960)),
        ("YOLO11s", "yolo11s", (640, 480)),
    ):
        model = yolo(kind).model.eval().fuse(verbose=False).to(**layout)
        runners[name] = Runner(partial(model, pixels(photo, *size)[None] / 255), model)
    return runners


def size_of(runner: Runner) -> list[str]:
    if runner.module is None:
        return ["", ""]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        runner.run()
    total = sum(x.numel() for x in runner.module.parameters())
    return [f"{total / 1e6:.1f}", f"{counter.get_total_flops() / 1e9:.0f}"]


@torch.no_grad()
def time_networks(photo: Path, models: Sequence[str], rounds: int) -> dict[str, np.ndarray]:
    """The peers' forward pass alone, and our whole Python call, from the file."""
    runners = peer_runners(photo)
    for model in models:
        plain = Detector.load(model, overrides=PYTORCH)
        assert isinstance(plain.network, TorchNetwork)
        runners[f"{model}, PyTorch fp32"] = Runner(partial(plain, photo), plain.network.model)
        runners[f"{model}, default"] = Runner(partial(Detector.load(model), photo))
    seconds = take_turns({name: x.run for name, x in runners.items()}, rounds)
    row("network", "M parameters", "GFLOP", "ms", f"times {FASTER_RCNN}", f"times {MEGADETECTOR}")
    for name, own in seconds.items():
        ratios = (spread(seconds[peer] / own) for peer in (FASTER_RCNN, MEGADETECTOR))
        row(name, *size_of(runners[name]), spread(1000 * own, ".0f"), *ratios)
    return seconds


def time_commands(
    photos: list[Path],
    models: Sequence[str],
    counts: Sequence[int],
    peers: Mapping[str, np.ndarray],
) -> None:
    row("detect", "photos", "s", "GiB", f"times {FASTER_RCNN}", f"times {MEGADETECTOR}")
    with tempfile.TemporaryDirectory() as folder:
        for (name, size), count in zip(SIZES.items(), counts, strict=True):
            copies = [Path(folder, f"{name} {i}.jpg") for i in range(len(photos))]
            for photo, copy in zip(photos, copies, strict=True):
                Image.open(photo).resize(size).save(copy, quality=90)
            for model in models:
                for number in 1, count:
                    seconds, peak, _ = run_command(model, copies, number)
                    ratios = (
                        spread(number * peers[x] / seconds) for x in (FASTER_RCNN, MEGADETECTOR)
                    )
                    row(model, f"{number} of {name}", f"{seconds:.1f}", f"{peak:.2f}", *ratios)


def time_training(data: Path, models: Sequence[str], rounds: int) -> None:
    """Forward and backward. Our encoders run once for each view, so their share is added."""
    split, steps, trained, encoding = training_splits(data)[0], dict[str, Any](), {}, {}

    def step(model: nn.Module, batch: Any) -> None:
        losses = model(batch)
        terms = list(losses.values()) if isinstance(losses, dict) else losses[0]
        torch.stack(list(terms)).sum().backward()

    photos = split.for_training(split.species)[:BATCH]
    boxes = [torch.tensor(x.boxes / ([x.width, x.height] * 2)).float() for x in photos]
    classes = [torch.tensor(x.classes) for x in photos]
    rcnn_batch = [
        labelled_input(pixels(x.path, 1067, 800), b * torch.tensor([1067, 800] * 2), c)
        for x, b, c in zip(photos, boxes, classes, strict=True)
    ]
    yolo_batch = {
        "img": torch.stack([pixels(x.path, 640, 640) for x in photos]) / 255,
        "batch_idx": torch.arange(BATCH).repeat_interleave(torch.tensor([*map(len, boxes)])),
        "cls": torch.cat(classes)[:, None],
        "bboxes": box_convert(torch.cat(boxes), "xyxy", "cxcywh"),
    }
    small = yolo("yolo11s").model
    small.args = import_module("ultralytics.cfg").get_cfg()
    trainees: dict[str, tuple[Any, Any]] = {
        FASTER_RCNN: (faster_rcnn(80)[1], rcnn_batch),
        "YOLO11s": (small, yolo_batch),
    }
    for model in models:
        network: Any = Detector.load(model, overrides=PYTORCH).network
        net = trainee(network.cfg, network.model)
        with tempfile.TemporaryDirectory() as network.cfg.CACHE.DIR:
            views = cached_views(network.cfg, net, photos, 0, "Encoding")
            trainees[model] = net, (cached := [views(i) for i in range(BATCH)])
        encoding[model] = clock(partial(net.encode, cached))
    for name, (net, batch) in trainees.items():
        steps[name] = partial(step, net.train().to(memory_format=torch.channels_last), batch)
        trained[name] = sum(x.numel() for x in net.parameters() if x.requires_grad)
    with EventStorage():
        seconds = take_turns(steps, rounds)
    row("training", "M trained", "ms a photo", f"times {FASTER_RCNN}", "ms to encode a view")
    for name, own in seconds.items():
        times = spread(1000 * own / BATCH, ".0f"), spread(seconds[FASTER_RCNN] / own)
        once = f"{1000 * encoding[name] / BATCH:.0f}" if name in encoding else ""
        row(name, f"{trained[name] / 1e6:.1f}", *times, once)


def time_start_up(data: Path, rounds: int) -> None:
    commands = {
        "import torch, detectron2": [sys.executable, "-c", "import torch, detectron2"],
        "tibet-d2 --help": ["tibet-d2", "--help"],
        "tibet-d2 check DATA": ["tibet-d2", "check", str(data)],
    }
    runs = {k: partial(subprocess.run, x, capture_output=True) for k, x in commands.items()}
    seconds = take_turns(runs, rounds)
    row("command", "s", "of the import's time")
    for name, own in seconds.items():
        row(name, spread(own, ".2f"), spread(own / seconds["import torch, detectron2"], ".2f"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--counts", type=int, nargs=3, default=[200] * 3, help=", ".join(SIZES))
    parser.add_argument("--no-training", action="store_true")
    args = parser.parse_args()
    configure_malloc(reuse_freed_memory=True)  # the peers gain as much from it as we do
    photos = find_photos(args.photos)
    if not args.no_training:
        time_training(args.data, args.models, min(args.rounds, 3))
    time_start_up(args.data, min(args.rounds, 3))
    peers = time_networks(photos[0], args.models, args.rounds)
    time_commands(photos, args.models, args.counts, peers)


if __name__ == "__main__":
    main()
