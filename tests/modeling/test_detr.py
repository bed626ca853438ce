import itertools

import pytest
import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, Instances
from detectron2.utils.env import seed_all_rng
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import box_convert, box_iou, generalized_box_iou

from tibet_d2.config import load_config
from tibet_d2.modeling.build import build_model
from tibet_d2.modeling.detr import decoder, matcher
from tibet_d2.modeling.detr.criterion import CrossEntropy
from tibet_d2.modeling.detr.matcher import HungarianMatcher
from tibet_d2.modeling.detr.queries import DETECTION, QuerySelector
from tibet_d2.modeling.heads import box_heads, dense_head
from tibet_d2.modeling.heads.box_heads import ACROSS, ALONG, sample_pixels, sample_strips
from tibet_d2.modeling.heads.boxes import Target, distribution_loss, expected_bin, paired_iou
from tibet_d2.modeling.heads.dense_head import DenseHead, alignment, assign


def random_boxes(count):
    low = torch.rand(count, 2) * 0.6
    return torch.cat([low, low + 0.05 + torch.rand(count, 2) * 0.35], dim=1)


def sample(animals):
    instances = Instances(
        (96, 96), gt_boxes=Boxes(random_boxes(animals) * 96), gt_classes=torch.arange(animals) % 2
    )
    return {"image": torch.randint(0, 256, (3, 96, 96), dtype=torch.uint8), "instances": instances}


def build(tiny, *pairs):
    cfg = load_config("mamba_fusion", [*tiny, "MODEL.SPECIES.NAMES", "['a','b']", *pairs])
    model = build_model(cfg)
    model.load_state_dict(model.state_dict())  # these tests infer with the initial weights
    return model


def test_iou_equals_torchvisions():
    a, b = random_boxes(20), random_boxes(30)
    assert_close(paired_iou(a[:, None], b), box_iou(a, b))


@given(st.floats(0, 7))
def test_distribution_loss_is_least_where_the_mean_is_the_position(position):
    logits = torch.zeros(8, requires_grad=True)
    distribution_loss(logits, torch.tensor(position)).backward()
    best = (1 / 8 - logits.grad).clamp(min=1e-9).log()  # the gradient is softmax minus target
    assert expected_bin(best).item() == pytest.approx(position, abs=1e-4)


@given(queries=st.integers(1, 5), animals=st.integers(1, 4), seed=st.integers(0, 99))
def test_matcher_finds_the_cheapest_of_all_assignments(queries, animals, seed):
    torch.manual_seed(seed)
    scores, boxes = torch.rand(queries, 3), random_boxes(queries)
    target = Target(random_boxes(animals), torch.randint(3, (animals,)))
    centred = [box_convert(x, "xyxy", "cxcywh") for x in (boxes, target.boxes)]
    cost = 5 * torch.cdist(*centred, p=1) - 2 * generalized_box_iou(boxes, target.boxes)
    cost -= scores[:, target.classes]
    wide = cost if queries <= animals else cost.T
    choices = itertools.permutations(range(wide.shape[1]), len(wide))
    cheapest = min(wide[range(len(wide)), list(choice)].sum() for choice in choices)
    assert_close(cost[HungarianMatcher(1, 5, 2)(scores, boxes, target)].sum(), cheapest)


def test_cross_entropy_is_detrs():
    logits, labels = torch.randn(6, 3), torch.tensor([0, 3, 2, 3, 1, 3])
    weights = torch.tensor([1, 1, 1, 0.1])
    expected = F.cross_entropy(F.pad(logits, (0, 1)), labels, weights, reduction="none")
    positive = F.one_hot(labels)[:, :3].bool()
    assert_close(CrossEntropy().loss(logits, positive, torch.rand(6)), expected)


@pytest.mark.parametrize("sample", [sample_strips, sample_pixels])
def test_strips_are_bilinear_samples_from_inside_each_edge_to_outside(sample):
    image, boxes, reach = torch.randn(5, 9, 13), random_boxes(3) * 1.2 - 0.1, 0.3
    across, along = torch.meshgrid(
        ((torch.arange(ACROSS) + 0.5) / ACROSS * 2 - 1) * reach,
        (torch.arange(ALONG) + 0.5) / ALONG,
        indexing="ij",
    )
    for (x1, y1, x2, y2), strips in zip(boxes, sample(image, boxes, reach), strict=True):
        w, h = x2 - x1, y2 - y1
        points = [
            (x1 - across * w, y1 + along * h),
            (x1 + along * w, y1 - across * h),
            (x2 + across * w, y1 + along * h),
            (x1 + along * w, y2 + across * h),
        ]
        grid = torch.stack([torch.stack(xy, -1) for xy in points]) * 2 - 1
        expected = F.grid_sample(image.expand(4, -1, -1, -1), grid, align_corners=False)
        assert_close(strips, expected.permute(0, 2, 3, 1))


def dense_prediction(side=12):
    return DenseHead(8, 2, [n / side for n in (1, 2, 4)])(
        [torch.randn(1, 8, side // n, side // n) for n in (1, 2, 4)]
    )


def test_an_animal_smaller_than_a_token_is_still_assigned_one():
    dense = dense_prediction()
    target = Target(
        torch.tensor([[0.49, 0.49, 0.495, 0.495], [0, 0, 0.4, 0.9]]), torch.tensor([0, 1])
    )
    _, animals, quality = assign(dense, 0, target)
    assert animals[quality > 0].unique().tolist() == [0, 1]


@given(count=st.sampled_from([1, 7, 300]), seed=st.integers(0, 99))
def test_each_token_goes_to_the_closest_box_that_chose_it(count, seed):
    torch.manual_seed(seed)
    dense, target = dense_prediction(), Target(random_boxes(count), torch.randint(2, (count,)))
    aligned, iou = alignment(dense, 0, target), box_iou(target.boxes, dense.boxes[0])
    choosers = {}
    for gt_index, row in enumerate(aligned):
        for token in (x for x in row.topk(10).indices.tolist() if row[x] > 0):
            choosers.setdefault(token, []).append(gt_index)
    expected = {token: max(x, key=lambda i: iou[i, token]) for token, x in choosers.items()}
    tokens, gt_indices, quality = assign(dense, 0, target)
    assert dict(zip(tokens.tolist(), gt_indices.tolist(), strict=True)) == expected
    for gt_index in gt_indices.unique()[:3]:
        own = tokens[gt_indices == gt_index]
        scale = iou[gt_index, own].max() / aligned[gt_index, own].max()
        assert_close(quality[gt_indices == gt_index], scale * aligned[gt_index, own])


def test_chunking_changes_no_loss_or_gradient(tiny, monkeypatch):
    model, batch = build(tiny), [sample(30), sample(0), sample(12)]
    for parameter in model.decoder.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)

    def compute_gradients():
        seed_all_rng(0)
        losses = model(batch)
        trained = [x for x in model.parameters() if x.requires_grad]
        return losses, torch.autograd.grad(sum(losses.values()), trained)

    expected = compute_gradients()
    monkeypatch.setattr(decoder, "MAX_QUERY_PAIRS", 4000)
    monkeypatch.setattr(box_heads, "MAX_STRIP_BOXES", 25)
    monkeypatch.setattr(dense_head, "ANIMALS_PER_CHUNK", 7)
    monkeypatch.setattr(matcher, "QUERIES_PER_CHUNK", 4)
    assert_close(compute_gradients(), expected, atol=1e-4, rtol=1e-3)


def test_denoising_samples_a_bounded_number_of_a_crowd():
    target = Target(random_boxes(500), torch.zeros(500, dtype=torch.long))
    queries = QuerySelector(10, 20, 0.05, 8)(dense_prediction(), [target])
    positives = queries.animal[queries.animal >= 0]
    assert (queries.group > DETECTION).sum() == 200 and len(positives.unique()) == 100
    assert paired_iou(queries.boxes[queries.animal >= 0], target.boxes[positives]).min() > 0.2


def test_a_herd_gets_a_query_for_each_animal():
    dense = dense_prediction(side=16)
    dense.boxes[0] = dense.points + dense.steps / 2
    for animals, expected in ((0, 10), (150, 150), (256, 200)):
        dense.logits.data.fill_(-9)[0, :animals] = 2
        queries = QuerySelector(10, 200, 0.05, 8)(dense, None)
        assert (queries.group == DETECTION).sum() == expected


@pytest.mark.parametrize("head", ["edges", "ffn"])
def test_decoder_starts_at_the_dense_heads_answer(tiny, head):
    result = build(tiny, "MODEL.DETR.BOX_HEAD", head).eval()([sample(0)])[0]
    final, dense = result["instances"], result["dense_instances"]
    assert_close(final.pred_boxes.tensor, dense.pred_boxes.tensor, atol=0.02, rtol=0)
    assert_close(final.scores, dense.scores)


def test_true_boxes_and_other_images_do_not_reach_the_detections(tiny):
    model = build(tiny).eval()
    for parameter in model.decoder.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)

    def first_image(batch, targets):
        images = model._images(batch, 96)
        streams = model.backbone.fusion(images, model.backbone.encode(images))
        dense = model.dense_head(streams.x3)
        queries = model.select_queries(dense, targets)
        last = model.decoder(streams, queries, dense.logits, images)[-1]
        count = (queries.group[0] == DETECTION).sum()
        return last.logits[:count], last.refinement.boxes[:count]

    batch = [sample(2), sample(9)]
    with_labels = first_image(batch, [model._target(x["instances"]) for x in batch])
    assert_close(with_labels, first_image(batch[:1], None), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("animals", [(0, 0), (0, 3), (40, 1)])
def test_every_weight_gets_a_finite_gradient_from_empty_frames_and_herds(tiny, animals, precision):
    model = build(tiny)
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == torch.bfloat16):
        losses = model([sample(count) for count in animals])
    sum(losses.values()).backward()
    assert losses["loss_dense_class"] > 0 and losses["loss_class"] > 0
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
