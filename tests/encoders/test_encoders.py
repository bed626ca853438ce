import itertools
import logging
import os
import shutil
from collections import OrderedDict

import open_clip
import pytest
import torch
import transformers
from huggingface_hub import constants
from huggingface_hub.utils import httpx
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.ops import box_convert

from tibet_d2.encoders import ClipEncoder, DinoEncoder, PretrainedDetector, hub
from tibet_d2.encoders.clip import CROP_MARGIN
from tibet_d2.encoders.detector import assign_categories
from tibet_d2.encoders.hub import fetch
from tibet_d2.encoders.torch_archive import read_float_tensors
from tibet_d2.errors import UserError
from tibet_d2.layers.common import to_tokens


def load(encoders, name):
    if name.startswith("clip"):
        return ClipEncoder(str(encoders / name), "", 64)
    return DinoEncoder(str(encoders / name), [0, 2], 64)


@pytest.mark.parametrize(("name", "patch", "extra"), [("dinov2", 14, 1), ("dinov3", 16, 5)])
def test_dino_gives_the_patch_tokens_in_their_places(encoders, name, patch, extra):
    encoder = DinoEncoder(str(encoders / name), [0, 2], size=6 * patch)
    norm = encoder.model.layernorm if name == "dinov2" else encoder.model.norm
    norm.weight.uniform_(0.5, 2)  # so that normalising twice would show
    images = torch.rand(2, 3, 4 * patch, 9 * patch)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = encoder.model((images - mean) / std).last_hidden_state[:, extra:]
    first, last = encoder(images)
    assert first.shape == last.shape == (2, 32, 4, 9)
    assert_close(to_tokens(last), expected)
    assert not torch.allclose(first, last)


def test_clip_resnet_map_is_what_clip_pools(encoders):
    encoder, images = load(encoders, "clip-resnet"), torch.rand(2, 3, 64, 64)
    assert_close(encoder.mean.flatten(), torch.tensor([0.48145466, 0.4578275, 0.40821073]))
    expected = encoder.model.encode_image((images - encoder.mean) / encoder.std)
    assert_close(encoder.model.visual.attnpool(encoder(images)[0]), expected)


def test_clip_vit_takes_any_size(encoders):
    encoder, images = load(encoders, "clip-vit"), torch.rand(2, 3, 64, 64)
    assert encoder(torch.rand(1, 3, 50, 211))[0].shape == (1, encoder.channels, 4, 4)
    ours = to_tokens(encoder(images)[0])
    encoder.model.visual.output_tokens = True
    assert_close(ours, encoder.model.visual((images - encoder.mean) / encoder.std)[1])


@pytest.mark.parametrize("name", ["dinov2", "dinov3", "clip-resnet", "clip-vit"])
def test_stays_frozen_and_out_of_checkpoints(encoders, name):
    host = torch.nn.Sequential(load(encoders, name))
    images = torch.rand(2, 3, 64, 64)
    before = host(images)
    host.train()
    assert host.state_dict() == {}
    host.load_state_dict({})
    assert_close(host(images), before, rtol=0, atol=0)
    assert not any(parameter.requires_grad for parameter in host.parameters())


def test_gated_dinov3_says_how_to_get_it_and_how_to_choose_dinov2(monkeypatch):
    def refuse(*args, **kwargs):
        raise OSError("You are trying to access a gated repo.")

    monkeypatch.setattr(hub, "resolve_commit", refuse)
    with pytest.raises(UserError, match=r"(?s)accept the licence.*NAME facebook/dinov2-small"):
        DinoEncoder("facebook/dinov3-vits16-pretrain-lvd1689m", [5, 8, 11], 224)


@pytest.mark.parametrize("name", ["dinov2", "clip-resnet"])
@pytest.mark.parametrize("damage", ["absent", "incomplete", "truncated"])
def test_never_falls_back_to_random_weights(encoders, tmp_path, name, damage):
    file = next(shutil.copytree(encoders / name, tmp_path / name).glob("*.safetensors"))
    if damage == "absent":
        file.unlink()
    elif damage == "truncated":
        file.write_bytes(file.read_bytes()[:5000])
    else:
        kept = {key: x.clone() for key, x in load_file(file).items() if "mlp" not in key}
        save_file(kept, file, {"format": "pt"})
    with pytest.raises(UserError, match=name):
        load(tmp_path, name)


def test_clip_without_a_pretrained_tag_is_refused():
    with pytest.raises(UserError, match="RN50"):
        ClipEncoder("RN50", "", 224)


def test_cutting_the_padding_leaves_clips_text_vectors(encoders):
    clip, texts = load(encoders, "clip-resnet"), ["yak", "a photo of a snow leopard"]
    for some in (texts, [*texts, "long " * 100]):
        expected = clip.model.encode_text(clip.tokenizer(some), normalize=True)
        assert_close(clip.embed_text(some), expected)


@pytest.mark.parametrize("name", ["clip-resnet", "clip-vit"])
def test_a_crop_is_embedded_as_clip_embeds_that_picture(encoders, name):
    clip, image = load(encoders, name), torch.rand(3, 100, 200)
    half = 32 / CROP_MARGIN
    box = torch.tensor([[132 - half, 42 - half, 132 + half, 42 + half]]) / torch.tensor(
        [200, 100] * 2
    )
    crop = (image[None, :, 10:74, 100:164] - clip.mean) / clip.std
    expected = clip.model.encode_image(crop, normalize=True)
    assert_close(clip.embed_crops(image, box), expected, atol=1e-3, rtol=0)


def test_borrowed_boxes_and_kinds_are_detrs_own(encoders):
    image = torch.rand(3, 64, 96)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    detr = transformers.DetrForObjectDetection.from_pretrained(encoders / "detr")
    expected = detr(((image - mean) / std)[None])
    person, zebra, _, truck, bird, nothing = expected.logits[0].softmax(-1).T
    found = PretrainedDetector(str(encoders / "detr"))(image)
    close = {"atol": 1e-3, "rtol": 0}
    assert_close(found.kinds.T, torch.stack([zebra + bird, person, truck]), **close)
    assert_close(found.anything, 1 - nothing, **close)
    assert_close(box_convert(found.boxes, "xyxy", "cxcywh"), expected.pred_boxes[0], **close)


def test_regionclip_checkpoints_load_by_their_key_layout(encoders, tmp_path):
    plain, file = load(encoders, "clip-resnet"), tmp_path / "regionclip.pth"
    visual = plain.model.visual.state_dict()
    theirs = {k: x + ("layer3" in k) for k, x in visual.items() if "num_batches" not in k}
    state = {f"backbone.{k}": x for k, x in theirs.items()}
    others = {"offline_backbone.conv1.weight": torch.zeros(1), "teacher_backbone.x": torch.zeros(1)}
    torch.save({"model": state | others, "iteration": 9}, file)
    clip = ClipEncoder(str(encoders / "clip-resnet"), "", 64, str(file))
    assert_close({k: clip.model.visual.state_dict()[k] for k in theirs}, theirs)
    assert clip.fingerprint != plain.fingerprint

    for content, cause in (({"model": others}, r"no backbone\.conv1"), ([1], "plain weights")):
        torch.save(content, file)
        with pytest.raises(UserError, match=cause):
            ClipEncoder(str(encoders / "clip-resnet"), "", 64, str(file))


def test_a_cached_model_loads_without_asking_the_hub(encoders, tmp_path, monkeypatch, capsys):
    asked = []

    def refuse(client, request, **_):
        asked.append(request.url)
        raise httpx.ProxyError("refused")

    monkeypatch.setattr(httpx.Client, "_send_single_request", refuse)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for name in ("dinov2", "clip-resnet"):
        repository = tmp_path / f"models--tiny--{name}"
        shutil.copytree(encoders / name, repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)
    assert DinoEncoder("tiny/dinov2", [0], 64).fingerprint == load(encoders, "dinov2").fingerprint
    assert ClipEncoder("hf-hub:tiny/clip-resnet", "", 64).channels == 256
    assert not asked
    with pytest.raises(UserError, match=r"(?s)model facebook/dinov3-x.*needs a connection"):
        DinoEncoder("facebook/dinov3-x", [0], 64)
    assert asked and "Downloading facebook/dinov3-x" in capsys.readouterr().err


def test_a_first_download_logs_no_error(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))

    def load():
        if constants.HF_HUB_OFFLINE:
            return open_clip.create_model("RN50-quickgelu", "openai")
        logging.warning("heard")
        return "downloaded"

    assert fetch(load, "RN50-quickgelu", "MODEL.CLIP.NAME") == "downloaded"
    assert caplog.messages == ["heard"]


def test_dino_is_normalised_as_its_config_says(encoders):
    statistics = [0.430, 0.411, 0.296], [0.213, 0.156, 0.143]
    encoder = DinoEncoder(str(encoders / "dinov3"), [2], 64, *statistics)
    images, (mean, std) = torch.rand(1, 3, 64, 64), torch.tensor(statistics)[..., None, None]
    expected = encoder.model((images - mean) / std).last_hidden_state[:, 5:]
    assert_close(to_tokens(encoder(images)[0]), expected)


COCO = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
COCO_ANIMALS = [
    "bird",
    "cat",
    "dog",
    "horse",
    "sheep",
    "cow",
    "elephant",
    "bear",
    "zebra",
    "giraffe",
]


@pytest.mark.parametrize(
    ("labels", "animals", "people"),
    [
        (COCO, COCO_ANIMALS, ["person"]),
        ([x.replace("N/A", "hat") for x in COCO], COCO_ANIMALS, ["person"]),
        ([*COCO, "kiang"], [*COCO_ANIMALS, "kiang"], ["person"]),
        (["N/A", "Snow_Leopard", "zebra", "Human", "car"], ["Snow_Leopard", "zebra"], ["Human"]),
        (["kite", "mouse", "vole", "empty", "bench"], ["kite", "mouse", "vole"], []),
        (["LABEL_0", "LABEL_1"], ["LABEL_0", "LABEL_1"], []),
    ],
)
def test_a_fine_tuned_detrs_species_are_animals(labels, animals, people):
    masks = assign_categories(labels).T.tolist()
    assert [list(itertools.compress(labels, mask)) for mask in masks[:2]] == [animals, people]


@pytest.mark.parametrize("is_zip", [True, False])
def test_the_archive_reader_equals_torch_load_and_runs_nothing(tmp_path, is_zip):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    base = torch.randn(4, 6)
    tensors = {"a.view": base[1:, ::2].T, "a.half": base.half(), "a.bf16": base.bfloat16()}
    state = OrderedDict(tensors | {"a.parameter": torch.nn.Parameter(base)})
    others = {"a.count": torch.tensor(3), "b.other": base}
    torch.save(
        {"model": state | others, "trainer": CreatesDirectory()},
        tmp_path / "a.pth",
        _use_new_zipfile_serialization=is_zip,
    )
    assert_close(read_float_tensors(tmp_path / "a.pth", "a."), dict(state), rtol=0, atol=0)
    assert not (tmp_path / "created").exists()
