import math

import pytest
import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch.testing import assert_close

from tibet_d2.config import load_config
from tibet_d2.encoders.detector import Borrowed
from tibet_d2.modeling.build import build_model
from tibet_d2.modeling.clip_rcnn import cached
from tibet_d2.modeling.clip_rcnn.concepts import (
    GAIN,
    ConceptClassifier,
    ConceptEnhancement,
    class_loss,
    contrastive_loss,
)
from tibet_d2.modeling.text import load_clip


@pytest.fixture
def build(tiny):
    def make(*pairs):
        species = "MODEL.SPECIES.NAMES", "['yak', 'okapi']"
        cfg = load_config("cecs_clip", [*tiny, *species, *map(str, pairs)])
        model = build_model(cfg)
        model.load_state_dict(model.state_dict())  # these tests infer with the initial weights
        return cfg, model

    return make


def sample(animals, height=64, width=128):
    low = torch.rand(animals, 2) * 30
    boxes, classes = Boxes(torch.cat([low, low + 30], 1)), torch.arange(animals) % 2
    instances = Instances((height, width), gt_boxes=boxes, gt_classes=classes)
    return {
        "image": torch.randint(256, (3, height, width), dtype=torch.uint8),
        "instances": instances,
    }


@pytest.mark.parametrize("freeze_at", [1, 2, 4, 6])
def test_a_whole_image_region_is_clips_own_vector(build, freeze_at):
    cfg, model = build("MODEL.BACKBONE.FREEZE_AT", freeze_at)
    x, clip = sample(0, 64, 64), load_clip(cfg)
    features = model.backbone(model.preprocess_image([x]).tensor)
    expected = clip.features((x["image"][None] / 255 - clip.mean) / clip.std, (2, 2))[0]
    assert_close(features["res5"], expected, atol=1e-4, rtol=1e-3)
    features["res5"] = features["res5"][..., :1, :1].expand(-1, -1, 2, 2)  # RoIAlign blurs the rest
    vector = model.roi_heads.region_encoder(features, [torch.tensor([[0.0, 0, 1, 1]])])
    assert_close(vector, clip.model.visual.attnpool(features["res5"]), atol=1e-4, rtol=1e-3)
    saved = " ".join(model.state_dict())
    assert ["layer1" in saved, "layer4" in saved, "attnpool" in saved] == [
        freeze_at < n for n in (2, 5, 6)
    ]


@pytest.mark.parametrize("pairs", [(), ("MODEL.CECS.REGION_ENCODER", "per_region")])
@pytest.mark.parametrize("shrink", [1, 2])
def test_maps_have_the_declared_strides(build, pairs, shrink):
    backbone = build("INPUT.SIZE", 128, "MODEL.CECS.SHRINK", shrink, *pairs)[1].backbone.eval()
    maps = backbone(torch.randn(1, 3, 128, 192))
    for name, spec in backbone.output_shape().items():
        assert maps[name].shape == (1, spec.channels, 128 // spec.stride, 192 // spec.stride)


def test_concept_enhancement_is_equations_4_and_5():
    cem, (regions, bank) = ConceptEnhancement(16, 8, 1), F.normalize(torch.randn(2, 3, 16), dim=-1)
    assert_close(cem(regions, bank), regions)
    for parameter in cem.parameters():
        parameter.data.normal_(0, 0.3)
    V, T, a = 4 * regions, 4 * bank, cem.attention
    weights = (a.query(cem.query(V)) @ a.key(T).T / math.sqrt(8)).softmax(-1)
    enhanced = V + GAIN * cem.out(a.out(weights @ a.value(T)))
    assert_close(4 * cem(regions, bank), enhanced + GAIN * cem.ffn(enhanced))


@pytest.mark.parametrize(("scaling", "alpha"), [(True, 0.9), (False, 1)])
def test_logits_are_cosines_over_the_scaled_temperature(scaling, alpha):
    regions, bank = 7 * torch.randn(5, 16), F.normalize(torch.randn(3, 16))
    expected = F.cosine_similarity(regions[:, None], bank, dim=-1) / (0.01 * alpha)
    assert_close(ConceptClassifier(bank, True, scaling)(regions), expected, atol=1e-4, rtol=0)


def test_contrastive_loss_is_equation_3_and_spares_a_species_own_regions():
    s = torch.randn(4, 4)
    expected = -(s.log_softmax(0).diag() + s.log_softmax(1).diag()).mean()
    assert_close(contrastive_loss(s, torch.arange(4)), expected)
    classes = torch.tensor([0, 0, 1, 1])
    best = contrastive_loss(100.0 * F.one_hot(classes), classes)
    assert best == pytest.approx(2 * math.log(2))


def test_class_loss_is_focal_and_has_a_finite_slope_when_sure():
    logits = torch.tensor([[200.0, 0, 0], [0, 0, 0]], requires_grad=True)
    loss = class_loss(logits, torch.tensor([0, 2]), 0.2)
    assert loss.item() == pytest.approx(0.2 * (2 / 3) ** 0.5 * math.log(3) / 2)
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_untrained_it_gives_the_borrowed_animals_even_in_a_padded_batch(build):
    model = build()[1].eval()
    boxes = torch.tensor([[0.1, 0.2, 0.5, 0.9], [0.6, 0.1, 0.9, 0.8]])
    kinds = torch.tensor([[0.99, 0, 0], [0, 0.99, 0]])
    found = Borrowed(boxes, kinds, kinds.sum(1), torch.zeros(2, 16))
    model.proposal_generator.detector._read = lambda states: found
    for result in model([sample(0, 64, 128), sample(0, 150, 70)]):
        found = result["instances"]
        scale = torch.tensor(found.image_size[::-1] * 2)
        assert_close(found.pred_boxes.tensor, boxes[:1] * scale, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("shift", "fit"), [(0, 1), (0.1, 0.1)])
def test_the_detector_is_believed_as_far_as_it_fits_the_labels(build, shift, fit):
    model, photo = build()[1], sample(1)
    box = photo["instances"].gt_boxes.tensor / torch.tensor(photo["instances"].image_size[::-1] * 2)
    found = Borrowed(box + shift, torch.tensor([[0.9, 0, 0]]), torch.ones(1), torch.zeros(1, 16))
    generator = model.proposal_generator
    generator.detector._read = lambda states: found
    with EventStorage():
        model([photo] * 9)
    model.eval()
    images = model.preprocess_image([photo])
    (proposals,), _ = generator(images, model.backbone(images.tensor))
    assert proposals.trust.max().item() == pytest.approx(0.9 * fit)


def test_cached_training_has_the_stock_models_losses(build, monkeypatch):
    model, batch = build()[1], [sample(2), sample(1)]
    monkeypatch.setattr(cached.random, "random", lambda: 1)  # no mirroring
    wrapper, losses = cached.CachedRCNN(model), []
    stored = [x | {"frozen": f} for x, f in zip(batch, wrapper.encode(batch), strict=True)]
    with EventStorage():
        for network, inputs in ((model, batch), (wrapper, stored)):
            torch.manual_seed(0)
            losses.append(network(inputs))
    assert_close(*losses, atol=1e-3, rtol=1e-3)


def test_cached_inference_finds_the_stock_models_boxes(build):
    model, photo = build()[1].eval(), sample(0, 64, 128)
    ours, stock = (x([photo])[0]["instances"] for x in (cached.CachedRCNN(model).eval(), model))
    assert_close(ours.pred_boxes.tensor, stock.pred_boxes.tensor, atol=1e-2, rtol=0)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("animals", [(0, 0), (0, 3), (40, 1)])
@pytest.mark.parametrize("freeze_at", [2, 6])
def test_every_weight_gets_a_finite_gradient(build, animals, precision, freeze_at):
    model = build("MODEL.BACKBONE.FREEZE_AT", freeze_at)[1]
    with EventStorage(), torch.autocast("cpu", torch.bfloat16, precision == torch.bfloat16):
        losses = cached.CachedRCNN(model)([sample(animals[0]), sample(animals[1], 128, 64)])
        assert len(model.eval()([sample(0)])[0]["instances"])
    sum(losses.values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
