"""Measure how time and memory grow with the input: ``scaling.py [summarize|split|crowd ...]``.

All inputs are synthetic. Each measurement is of a whole command, in a fresh process.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

START = datetime(2021, 1, 1)
CROWD_SIZE = 1000

Command = list[str | Path]


def measure_command(command: Command) -> tuple[float, float]:
    """Return the seconds and the peak resident GiB of ``tibet-d2`` with these arguments."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([sys.executable, "-m", "tibet_d2", *command], stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def write_records(directory: Path, count: int, rock_fraction: float) -> Command:
    """One camera's detections, at random locations but for ``rock_fraction`` on 20 rocks."""
    rng = np.random.default_rng(0)
    boxes = np.hstack([rng.uniform(0, 0.6, (count, 2)), rng.uniform(0.03, 0.4, (count, 2))])
    on_rock = rng.random(count) < rock_fraction
    boxes[on_rock] = boxes[rng.integers(20, size=on_rock.sum())]
    boxes += rng.normal(0, 0.0005, boxes.shape)
    minutes = rng.exponential(10, count).cumsum().round()
    images = [
        {
            "file": f"cam1/{i}.jpg",
            "datetime": str(START + timedelta(minutes=minutes[i])),
            "detections": [
                {"category": "1", "conf": 0.9, "bbox": box, "classifications": [[str(i % 4), 0.9]]}
            ],
        }
        for i, box in enumerate(boxes.round(5).tolist())
    ]
    species = {str(i): f"species {i}" for i in range(4)}
    content = {"info": {"detector": "a"}, "classification_categories": species, "images": images}
    (directory / "detections.json").write_text(json.dumps(content))
    end = START + timedelta(minutes=minutes[-1])
    table = f"deployment,lat,lon,start,end,tz\ncam1,31,88,{START:%F},{end:%F},+8"
    (directory / "deployments.csv").write_text(table)
    return ["summarize", directory, "--deployments", directory / "deployments.csv"]


def write_frames(directory: Path, count: int, camera_count: int) -> Command:
    """Near-identical frames: each camera's background, with a small animal somewhere."""
    rng = np.random.default_rng(0)
    backgrounds = rng.integers(0, 256, (camera_count, 9, 12, 3), np.uint8)
    for i in range(count):
        # Nine frames in ten come from the first camera.
        camera = 0 if i < 0.9 * count else 1 + i % (camera_count - 1)
        image = Image.fromarray(backgrounds[camera]).resize((160, 120))
        x, y = rng.uniform(0.1, 0.9, 2)
        ImageDraw.Draw(image).ellipse([160 * x - 4, 120 * y - 3, 160 * x + 4, 120 * y + 3], "black")
        (file := directory / f"data/cam{camera}/{i}.jpg").parent.mkdir(parents=True, exist_ok=True)
        image.save(file)
        file.with_suffix(".txt").write_text(f"0 {x} {y} 0.05 0.05")
    (directory / "data/classes.txt").write_text("yak")
    return ["split", directory / "data", "--out", directory / "split"]


def write_crowd(directory: Path, image_count: int) -> Command:
    """Images of ``CROWD_SIZE`` animals, on which Mamba fusion trains and is evaluated."""
    rng = np.random.default_rng(0)
    for name in (*(f"train/{i}" for i in range(image_count)), "val/0"):
        image = Image.effect_noise((1600, 1200), 20).convert("RGB")
        centers = rng.uniform(0.02, 0.98, (CROWD_SIZE, 2))
        for x, y in centers * image.size:
            ImageDraw.Draw(image).ellipse([x - 12, y - 9, x + 12, y + 9], "black")
        (file := directory / f"data/{name}.jpg").parent.mkdir(parents=True, exist_ok=True)
        image.save(file)
        file.with_suffix(".txt").write_text("".join(f"0 {x} {y} .015 .015\n" for x, y in centers))
    (directory / "data/classes.txt").write_text("kiang")
    options: tuple[str, ...] = (
        "--config",
        "mamba_fusion",
        "MODEL.DEVICE",
        "cpu",
        "SOLVER.MAX_ITER",
        "2",
    )
    options += "MODEL.DETR.QUERY_THRESH", "0"  # the most queries, as a trained model would select
    return ["train", directory / "data", "--out", directory / "run", *options]


def measure_input(write_input: Callable[[Path, int], Command], size: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        return measure_command(write_input(Path(directory), size))


def print_growth(title: str, write_input: Callable[[Path, int], Command], size: int) -> None:
    (small, _), (large, peak) = (measure_input(write_input, n) for n in (size // 10, size))
    print(
        f"{title}: {small:.1f} s for {size // 10:,}, and {large:.1f} s and {peak:.2f} GiB for "
        f"{size:,}: {large / small:.1f} times",
        flush=True,
    )


def print_crowd_memory() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ["TIBET_D2_CACHE"] = name
        detect: Command = ["detect", directory / "data/val", "--model", directory / "run", "--out"]
        commands = {
            "train": write_crowd(directory, 4),
            "detect, compiling": [*detect, directory / "first"],
            "detect": [*detect, directory / "second"],
        }
        for title, command in commands.items():
            seconds, peak = measure_command(command)
            print(
                f"{title}, {CROWD_SIZE:,} animals an image: {seconds:.0f} s, {peak:.2f} GiB",
                flush=True,
            )


def main(names: list[str]) -> None:
    if "summarize" in names:
        for fraction in (0, 0.5):
            write_input = partial(write_records, rock_fraction=fraction)
            print_growth(f"summarize, {fraction:.0%} rocks", write_input, 200_000)
    if "split" in names:
        print_growth("split", partial(write_frames, camera_count=5), 20_000)
    if "crowd" in names:
        print_crowd_memory()


if __name__ == "__main__":
    main(sys.argv[1:] or ["summarize", "split", "crowd"])
