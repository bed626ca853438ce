"""A model directory runs no code, reads no other files, and loads only its own encoders."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from detectron2 import model_zoo
from detectron2.engine import DefaultPredictor
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from tibet_d2 import Detector, add_tibet_config
from tibet_d2.checkpoint import load_model_config
from tibet_d2.config import default_config, override
from tibet_d2.data.images import read_photo
from tibet_d2.encoders import ClipEncoder, DinoEncoder
from tibet_d2.engine.settings import set_species
from tibet_d2.errors import UserError

PYTORCH = ["MODEL.RUNTIME", "pytorch", "MODEL.PRECISION", "fp32"]


@pytest.fixture
def model(trained, tmp_path):
    return shutil.copytree(trained / "model", tmp_path / "mailed")


def edit_config(directory, *path, value):
    node = config = yaml.safe_load((directory / "config.yaml").read_text())
    for key in path[:-1]:
        node = node.setdefault(key, {})
    node[path[-1]] = str(value)
    (directory / "config.yaml").write_text(yaml.safe_dump(config))


def edit_weights(directory, edit):
    file = next(directory.glob("*.safetensors"))
    state = {key: x.clone() for key, x in load_file(file).items()}
    edit(state)
    save_file(state, file, {"format": "pt", "saved": "again"})


@pytest.mark.parametrize("run", ["trained", "trained_cecs"])
def test_default_predictor_never_runs_untrained_weights(run, request, synthetic, tmp_path):
    directory = request.getfixturevalue(run) / "model"
    cfg = default_config()
    cfg.merge_from_file(str(directory / "config.yaml"))
    cfg.MODEL.DEVICE = "cpu"
    state = load_file(directory / "model.safetensors")
    pixels = np.asarray(read_photo(synthetic.parent / "train/images/synthetic-000.jpg"))[..., ::-1]
    torch.save({"model": dict(list(state.items())[:5])}, tmp_path / "partial.pth")
    torch.save({"model": state}, tmp_path / "whole.pth")
    for cfg.MODEL.WEIGHTS in ("", str(tmp_path / "partial.pth")):
        with pytest.raises(UserError, match="untrained weights"):
            DefaultPredictor(cfg)(pixels)
    cfg.MODEL.WEIGHTS = str(tmp_path / "whole.pth")
    assert len(DefaultPredictor(cfg)(pixels)["instances"])


@pytest.mark.parametrize(
    "text_config",
    [
        {"hf_tokenizer_name": "bundled"},
        {"hf_tokenizer_name": "bundled", "tokenizer_kwargs": {"trust_remote_code": True}},
        {"hf_model_name": "DIRECTORY"},
    ],
)
def test_bundled_code_is_neither_run_nor_offered(model, encoders, write, monkeypatch, text_config):
    clip = shutil.copytree(encoders / "clip-resnet", model / "clip")
    config = json.loads((clip / "open_clip_config.json").read_text())
    config["model_cfg"]["text_cfg"] |= text_config
    auto_map = {"AutoTokenizer": ["custom.Tokenizer", None], "AutoConfig": "custom.Config"}
    files = {
        "open_clip_config.json": json.dumps(config).replace("DIRECTORY", str(clip)),
        "tokenizer_config.json": {"auto_map": auto_map, "tokenizer_class": "Tokenizer"},
        "config.json": {"auto_map": auto_map, "model_type": "custom"},
        "custom.py": f"open({str(model / 'executed')!r}, 'w')",
    }
    write(clip, files)
    edit_config(model, "MODEL", "CLIP", "NAME", value=clip)
    prompts = []
    monkeypatch.setattr("builtins.input", lambda text: prompts.append(text) or "y")
    with pytest.raises(UserError, match="custom code is never run"):
        Detector.load(model)
    assert not prompts and not (model / "executed").exists()


def test_a_stock_head_on_our_backbone_never_runs_untrained(tiny):
    cfg = model_zoo.get_config("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml")
    add_tibet_config(cfg)
    override(
        cfg, [*tiny, "MODEL.BACKBONE.NAME", "build_mamba_fusion_backbone", "MODEL.WEIGHTS", ""]
    )
    set_species(cfg, ["yak", "kiang"])
    with pytest.raises(UserError, match="untrained weights"):
        DefaultPredictor(cfg)(np.zeros((64, 64, 3), np.uint8))


def test_a_pickle_beside_an_encoders_safetensors_is_never_loaded(encoders, tmp_path, monkeypatch):
    clip = shutil.copytree(encoders / "clip-resnet", tmp_path / "clip")
    expected = ClipEncoder(str(clip), "", 64)
    (clip / "open_clip_model.safetensors").rename(clip / "model.safetensors")
    torch.save({}, clip / "open_clip_pytorch_model.bin")
    monkeypatch.delattr(torch, "load")
    loaded = ClipEncoder(str(clip), "", 64)
    assert loaded.source == expected.source
    assert_close(loaded.model.state_dict(), expected.model.state_dict())


def test_a_config_cannot_name_a_kernel_repository(encoders, tmp_path):
    file = shutil.copytree(encoders / "dinov2", tmp_path / "dino") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"attn_implementation": "a/b"}))
    with pytest.raises(UserError, match="custom code is never run"):
        DinoEncoder(str(file.parent), [0], 64)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("REGION_WEIGHTS", "../secret.pth", "outside that model directory"),
        ("REGION_WEIGHTS", "{}/secret.pth", "outside that model directory"),
        ("REGION_WEIGHTS", "link.pth", "outside that model directory"),
        ("PRETRAINED", "{}/secret.pth", "not one of open_clip's tags"),
        ("NAME", "local-dir:{}", "not a directory of safetensors"),
    ],
)
def test_a_config_cannot_name_other_files(model, tmp_path, key, value, message):
    torch.save({}, tmp_path / "secret.pth")
    (model / "link.pth").symlink_to(tmp_path / "secret.pth")
    edit_config(model, "MODEL", "CLIP", key, value=value.format(tmp_path))
    with pytest.raises(UserError, match=message):
        Detector.load(model)


def test_a_stored_config_sets_no_path_of_this_machine(model):
    for path in (["OUTPUT_DIR"], ["CACHE", "DIR"], ["MODEL", "WEIGHTS"]):
        edit_config(model, *path, value="/elsewhere")
    assert "/elsewhere" not in load_model_config(model).dump()


def test_a_regionclip_checkpoint_is_stored_as_safetensors(run_training, encoders, tmp_path):
    visual = ClipEncoder(str(encoders / "clip-resnet"), "", 64).model.visual.state_dict()
    state = {f"backbone.{key}": 0.9 * x for key, x in visual.items() if x.is_floating_point()}
    torch.save({"model": state}, file := tmp_path / "regionclip.pth")
    run = run_training(tmp_path / "run", "MODEL.CLIP.REGION_WEIGHTS", file, config="cecs_clip")
    file.unlink()
    assert {x.suffix for x in (run / "model").iterdir()} == {".safetensors", ".yaml"}
    assert_close(load_file(run / "model/region_encoder.safetensors"), state, rtol=0, atol=0)
    assert len(Detector.load(run, overrides=PYTORCH).species) == 3


@pytest.mark.parametrize(
    ("run", "key", "name"),
    [
        ("trained", "DINO", "dinov2"),
        ("trained", "CLIP", "clip-resnet"),
        ("trained_cecs", "PROPOSALS", "detr"),
    ],
)
def test_a_change_to_any_encoder_weight_is_an_error(request, encoders, tmp_path, run, key, name):
    directory = request.getfixturevalue(run)
    copy = shutil.copytree(encoders / name, tmp_path / name)
    overrides = [*PYTORCH, f"MODEL.{key}.NAME", str(copy)]
    edit_weights(copy, lambda state: None)
    assert len(Detector.load(directory, overrides=overrides).species) == 3
    edit_weights(
        copy, lambda state: state[max(x for x in state if x.endswith("bias"))][:1].add_(1e-4)
    )
    with pytest.raises(UserError, match="trained on"):
        Detector.load(directory, overrides=overrides)


def test_the_trained_revision_is_loaded_after_main_has_moved(
    run_training, encoders, tmp_path, monkeypatch
):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(commit, edit):
        for name in ("dinov2", "clip-resnet"):
            repository = tmp_path / f"hub/models--tiny--{name}"
            edit_weights(shutil.copytree(encoders / name, repository / "snapshots" / commit), edit)
            (repository / "refs").mkdir(exist_ok=True)
            (repository / "refs/main").write_text(commit)

    publish("0" * 40, lambda state: None)
    names = "MODEL.DINO.NAME", "tiny/dinov2", "MODEL.CLIP.NAME", "hf-hub:tiny/clip-resnet"
    run = run_training(tmp_path / "run", *names)
    publish("1" * 40, lambda state: [x.mul_(2) for x in state.values()])
    backbone = Detector.load(run, overrides=PYTORCH).network.model.backbone
    assert backbone.dino.source.revision == backbone.clip.source.revision == "0" * 40
    run_training(run, *names)  # a checkpoint pins them too
    with pytest.raises(UserError, match="trained on tiny/dinov2"):
        Detector.load(run, overrides=[*PYTORCH, "MODEL.DINO.REVISION", "main"])
