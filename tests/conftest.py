"""Tiny encoders of the real architectures, with random weights, so that no test downloads any."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import open_clip
import pytest
import torch
import transformers
from hypothesis import settings
from PIL import Image
from playwright.sync_api import sync_playwright
from safetensors.torch import save_file

from tibet_d2.cli import main
from tibet_d2.config import load_config
from tibet_d2.data.dataset import Photo
from tibet_d2.data.discover import training_splits
from tibet_d2.data.synthetic import write_synthetic
from tibet_d2.engine.train import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


def pytest_configure():
    # The tests run side by side, and with one thread their arithmetic repeats exactly.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def compiled_models(tmp_path_factory):
    os.environ["TIBET_D2_CACHE"] = str(folder := tmp_path_factory.mktemp("cache"))
    return folder / "compiled"


@pytest.fixture(scope="session")
def torchrun():
    """Two gloo processes on loopback."""

    def run(*args):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        flags = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
        command = [sys.executable, "-m", "torch.distributed.run", *flags, *map(str, args)]
        subprocess.run(
            command, check=True, timeout=600, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        )

    return run


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def public():
    def find(name):
        if not (path := ROOT.parent / "shared" / "data" / name).exists():
            pytest.skip(f"the public dataset {name} is not beside the checkout")
        return path

    return find


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    torch.manual_seed(0)
    vit = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    dinos = {
        "dinov2": transformers.Dinov2Config(**vit, image_size=56, patch_size=14),
        "other-dinov2": transformers.Dinov2Config(**vit, image_size=56, patch_size=14),
        "dinov3": transformers.DINOv3ViTConfig(**vit, intermediate_size=64, num_register_tokens=4),
    }
    for name, config in dinos.items():
        transformers.AutoModel.from_config(config).save_pretrained(folder / name)
    clips = {
        "clip-resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
        "clip-vit": {"image_size": 64, "layers": 2, "width": 64, "patch_size": 16},
    }
    for name, vision in clips.items():
        text = {"width": 16, "heads": 2, "layers": 1}
        config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": text}
        (folder / name).mkdir()
        (folder / name / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
        weights = open_clip.CLIP(**config).state_dict()
        save_file(weights, folder / name / "open_clip_model.safetensors")
    stages = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    sizes = {
        f"{side}coder_{key}": n
        for side in ("en", "de")
        for key, n in (("layers", 1), ("ffn_dim", 16), ("attention_heads", 2))
    }
    detr = transformers.DetrConfig(
        backbone_config=stages,
        d_model=16,
        num_queries=12,
        init_std=0.5,
        id2label=dict(enumerate(["person", "zebra", "kite", "truck", "bird"])),
        **sizes,
    )
    transformers.DetrForObjectDetection(detr).save_pretrained(folder / "detr")
    return folder


@pytest.fixture(scope="session")
def tiny(encoders):
    """KEY VALUE pairs that shrink any of our configs."""
    pairs = {
        "MODEL.DEVICE": "cpu",
        "MODEL.PRECISION": "fp32",
        "MODEL.CLIP.NAME": encoders / "clip-resnet",
        "MODEL.CLIP.SIZE": 64,
        "MODEL.DINO.NAME": encoders / "dinov2",
        "MODEL.DINO.BLOCKS": [0, 1, 2],
        "MODEL.DINO.SIZE": 84,
        "MODEL.FUSION.WIDTH": 32,
        "MODEL.FUSION.HEADS": 2,
        "MODEL.FUSION.SPC_WIDTHS": [16, 16, 16],
        "MODEL.DETR.LAYERS": 2,
        "MODEL.DETR.FFN_WIDTH": 32,
        "MODEL.PROPOSALS.NAME": encoders / "detr",
        "MODEL.CECS.SHRINK": 1,
        "MODEL.CECS.WIDTH": 32,
        "INPUT.SIZE": 96,
        "SOLVER.IMS_PER_BATCH": 4,
        "DATALOADER.NUM_WORKERS": 0,
    }
    return [str(item) for pair in pairs.items() for item in pair]


@pytest.fixture(scope="session")
def synthetic(tmp_path_factory):
    return write_synthetic(tmp_path_factory.mktemp("synthetic"), train=10, val=6)


@pytest.fixture(scope="session")
def run_training(tiny, synthetic):
    def run(out, *pairs, config="mamba_fusion"):
        cfg = load_config(config, [*tiny, "SOLVER.EPOCHS", "2", *map(str, pairs)])
        cfg.OUTPUT_DIR = str(out)
        train(cfg, *training_splits(synthetic))
        return out

    return run


@pytest.fixture(scope="session")
def trained(run_training, tmp_path_factory):
    """A run that has learned the ten training photos by heart."""
    return run_training(tmp_path_factory.mktemp("run"), "SOLVER.EPOCHS", 100, "CACHE.REUSE", 100)


@pytest.fixture(scope="session")
def trained_cecs(run_training, tmp_path_factory):
    """The same for CECS-CLIP, whose frozen detector is random and so knows no animal."""
    pairs = "INPUT.SIZE", 192, "SOLVER.EPOCHS", 80, "CACHE.REUSE", 100, "SOLVER.BASE_LR", 0.004
    return run_training(tmp_path_factory.mktemp("cecs"), *pairs, config="cecs_clip")


@pytest.fixture(scope="session")
def make_photo():
    """From rows of a class, four corners and, optionally, a crowd flag."""

    def make(id, rows, path=Path("a.jpg"), size=(100, 100), **more):
        table = np.array([[*row, 0][:6] for row in rows], dtype=float).reshape(-1, 6)
        labels = table[:, 1:5], table[:, 0].astype(int), table[:, 5] > 0
        return Photo(id, path, *size, *labels, **more)

    return make


@pytest.fixture(scope="session")
def write():
    """Files from a dict: text, bytes, JSON, an image, or None for a 200x100 photo of its own."""

    def write(folder, files):
        for name, content in files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                noise = np.random.default_rng(list(name.encode())).bytes(3 * 16 * 16)
                content = Image.frombytes("RGB", (16, 16), noise).resize((200, 100))
            if isinstance(content, Image.Image):
                content.save(path)
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                path.write_bytes(
                    (content if isinstance(content, str) else json.dumps(content)).encode()
                )
        return folder

    return write


@pytest.fixture(scope="session")
def write_video():
    def write(path, images, rate=10, ticks=None, **metadata):
        """``ticks`` numbers the frames."""
        with av.open(path, "w") as container:
            container.metadata.update(metadata)
            stream = container.add_stream(
                "mpeg4", rate, width=images[0].width, height=images[0].height
            )
            stream.cctx.bit_rate = 4_000_000
            for tick, image in zip(ticks or range(len(images)), images, strict=True):
                frame = av.VideoFrame.from_image(image)
                frame.pts = tick
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return write


@pytest.fixture
def browse():
    """Opens a page in headless Chromium. It may raise no error, and fetch nothing but files."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    faults = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda x: x.url.startswith(("file:", "data:")) or faults.append(x.url))
        yield lambda file: page.goto(file.as_uri()) and page
    assert not faults


@pytest.fixture
def command(monkeypatch):
    def run(*args):
        monkeypatch.setattr(sys, "argv", ["tibet-d2", *map(str, args)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code

    return run
