import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tibet_d2 import WildlifeEvaluator
from tibet_d2.data.dataset import Split
from tibet_d2.errors import UserError
from tibet_d2.evaluation.intervals import ap_interval

YAK, WOLF, ELSEWHERE = [0, 0, 50, 50], [50, 50, 100, 100], [0, 60, 30, 90]


@pytest.fixture
def evaluator(make_photo, tmp_path):
    """From each photo's labels (class, box) and detections (class, box, score)."""
    Image.new("RGB", (100, 100)).save(tmp_path / "a.jpg")

    def make(scenes, species=None, names=("yak", "wolf"), sites=None, ids=None, **options):
        ids, sites = ids or range(len(scenes)), sites or [None] * len(scenes)
        photos = [
            make_photo(id, labels, tmp_path / "a.jpg", site=site)
            for id, site, (labels, _) in zip(ids, sites, scenes, strict=True)
        ]
        split = Split("test", list(names), [9, 0, 4][: len(names)], photos)
        evaluator = WildlifeEvaluator(split, species, **options)
        for id, (_, rows) in zip(ids, scenes, strict=True):
            table = torch.tensor(np.array(rows, dtype=float)).reshape(-1, 6)
            fields = {"pred_boxes": Boxes(table[:, 1:5]), "scores": table[:, 5]}
            found = Instances((100, 100), pred_classes=table[:, 0].long(), **fields)
            evaluator.process([{"image_id": id}], [{"instances": found}])
        return evaluator

    return make


def random_scenes(seed, photos=25):
    rng, scenes = np.random.default_rng(seed), []
    for _ in range(photos):
        corners = rng.uniform(0, 60, (rng.integers(5), 2))
        boxes = np.hstack([corners, corners + rng.uniform(8, 130, corners.shape)])
        labels = [[rng.integers(2), *box, rng.random() < 0.1] for box in boxes]
        guesses = [x for x in labels for _ in range(rng.integers(3))]
        found = [
            [
                x[0] if rng.random() < 0.8 else rng.integers(3),
                *x[1:5] + rng.uniform(-4, 4, 4),
                rng.integers(1, 10) / 10,
            ]
            for x in guesses
        ]
        scenes.append((labels, found))
    return scenes


@pytest.mark.parametrize("seed", range(4))
def test_ap_equals_pycocotools(evaluator, tmp_path, seed):
    ids = [f"id{i}" if seed % 2 else i for i in range(25, 0, -1)]
    names = "yak", "wolf", "lynx"
    ours = evaluator(
        random_scenes(seed), ["Wolf", "yak", "lynx"], names, ids=ids, output_dir=tmp_path
    )
    ap = ours.evaluate()["bbox"]
    labels = COCO(tmp_path / "coco_instances_labels.json")
    oracle = COCOeval(labels, labels.loadRes(str(tmp_path / "coco_instances_results.json")), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert list(ap.values())[:6] == pytest.approx(100 * oracle.stats[:6])
    assert ap["AP-yak"] == pytest.approx(100 * oracle.eval["precision"][:, :, 2, 0, 2].mean())
    once = ours.match().weighted_ap(np.arange(25), np.ones((1, 25), int))
    assert np.nanmean(once) == pytest.approx(ap["AP"])


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_its_photos_repeated_would(evaluator, seed):
    rng = np.random.default_rng(seed)
    scenes = [
        (x, [[*row[:5], rng.random()] for row in y if row[0] < 2]) for x, y in random_scenes(seed)
    ]
    weights = rng.integers(3, size=len(scenes))
    repeated = [scene for scene, times in zip(scenes, weights, strict=True) for _ in range(times)]
    ours = evaluator(scenes).match().weighted_ap(np.arange(len(scenes)), weights[None]).mean()
    assert ours == pytest.approx(evaluator(repeated).match().average_precision()["AP"])


def test_the_interval_is_the_binomials_and_bursts_add_no_evidence(evaluator):
    scenes = [([[0, *YAK]], [[0, *YAK, 0.9]] * (i % 2)) for i in range(100)]
    low, high = ap_interval(evaluator(scenes).match())
    assert (low["AP"], high["AP"]) == pytest.approx((40.2, 59.8), abs=2)
    matches = evaluator(scenes * 4).match()
    photos = [replace(p, burst=str(p.id % 100)) for p in matches.split.photos]
    matches.split = replace(matches.split, photos=photos)
    assert ap_interval(matches)[0]["AP"] == pytest.approx(low["AP"])


@pytest.mark.parametrize("id", [0, 5, "site-1/a"])
def test_species_are_matched_by_name_and_results_keep_the_labels_ids(evaluator, tmp_path, id):
    scene = [[0, *YAK], [1, *WOLF]], [[2, *YAK, 0.9], [1, *WOLF, 0.9]]
    scores = evaluator([scene], ["lynx", "Wolf", "yak"], ids=[id], output_dir=tmp_path).evaluate()
    assert scores["bbox"]["AP"] > 99.99
    results = json.loads((tmp_path / "coco_instances_results.json").read_text())
    assert [(r["image_id"], r["category_id"]) for r in results] == [(id, 9), (id, 0)]


def test_a_species_that_the_model_lacks_counts_as_missed(evaluator):
    scores = evaluator([([[0, *YAK], [1, *WOLF]], [[0, *WOLF, 0.9]])], ["wolf"]).evaluate()["bbox"]
    assert [scores[key] for key in ("AP", "AP-yak", "AP-wolf")] == pytest.approx([50, 0, 100])


def test_changed_labels_are_scored_afresh(evaluator, tmp_path):
    # An IoU of 0.72 passes five of COCO's ten thresholds.
    for label, ap in ((YAK, 100), ([0, 0, 50, 36], 50)):
        scores = evaluator([([[0, *label]], [[0, *YAK, 0.9]])], output_dir=tmp_path).evaluate()
        assert scores["bbox"]["AP"] == pytest.approx(ap)


def test_classes_that_are_not_the_datasets_are_an_error(evaluator):
    with pytest.raises(UserError, match="matched by name"):
        evaluator([([[0, *YAK]], [])], ["lynx"])
    with pytest.raises(UserError, match="NUM_CLASSES"):
        evaluator([([[0, *YAK]], [[79, *YAK, 0.9]])])


def test_a_herd_is_counted_whole(evaluator):
    herd = [[0, x, y, x + 4, y + 4] for x in range(0, 100, 5) for y in range(0, 100, 10)]
    scores = evaluator([(herd, [[*row, 0.9] for row in herd])]).evaluate()
    assert (scores["bbox"]["AP"], scores["bbox"]["AP_herds"]) == pytest.approx(
        (50.5, 100), abs=0.01
    )
    assert (scores["counts"]["detection_rate"], scores["counts"]["count_error"]) == (100, 0)


@pytest.mark.parametrize("scene", [([], []), ([[0, *YAK]], []), ([], [[0, *YAK, 0.9]])])
def test_having_no_labels_or_no_detections_is_no_fault(evaluator, tmp_path, scene):
    evaluator([scene], output_dir=tmp_path).evaluate()
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["bbox"]["AP"] == (0 if scene[0] else None)


SCENES = [
    ([[0, *YAK], [1, *WOLF]], [[0, *YAK, 0.9], [0, *WOLF, 0.8], [0, *YAK, 0.7]]),
    ([[1, *WOLF]], [[1, *WOLF, 0.4]]),
    ([[1, *WOLF], [0, *YAK, 1]], [[1, *WOLF, 0.6], [0, 0, 0, 20, 20, 0.9]]),
    ([], [[1, *ELSEWHERE, 0.5]]),
    ([], [[1, *ELSEWHERE, 0.1]]),
]


def test_counts_worked_by_hand(evaluator, tmp_path):
    evaluator(SCENES, sites="AABBB", min_score=0.5, output_dir=tmp_path).evaluate()
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["counts"] == pytest.approx(
        {
            "min_score": 0.5,
            "best_min_score": 0.25,
            "photos": 5,
            "empty_frames": 2,
            "animals": 4,
            "precision": 40,
            "detection_rate": 50,
            "false_positive_rate": 150,
            "miss_rate": 50,
            "empty_frames_called_empty": 50,
            "animal_frames_missed": 100 / 3,
            "count_error": 3 / 4,
            "count_bias": 25,
            "duplicates": 0,
        }
    )
    assert results["confusion"]["matrix"] == [[1, 0, 0], [1, 1, 1], [1, 1, 0]]
    assert results["species"]["wolf"]["detection_rate"] == pytest.approx(100 / 3)
    assert [x["detection_rate"] for x in results["sites"].values()] == pytest.approx([100 / 3, 100])
    assert results["sites"]["B"]["AP"] == pytest.approx(100)


def test_the_threshold_parts_right_from_wrong(evaluator):
    scene = [[0, *YAK]], [[0, *YAK, 0.8], [0, *ELSEWHERE, 0.6]]
    assert evaluator([scene]).evaluate()["counts"]["min_score"] == 0.7


def test_the_page_shows_the_results_and_keeps_names_as_text(evaluator, browse, tmp_path):
    name = "</td><script>alert(1)</script> $x^$ 雪豹"
    options = {
        "sites": [name, name, "B", "B", None],
        "min_score": 0.5,
        "output_dir": tmp_path / "out",
    }
    ap = evaluator(SCENES, names=[name, "wolf"], **options).evaluate()["bbox"]["AP"]
    page = browse((tmp_path / "out/index.html").rename(tmp_path / "mailed.html"))
    assert page.locator("#ap b").first.inner_text() == f"{ap:.1f}"
    assert page.locator("#species tbody th").all_inner_texts() == [name, "wolf"]
    assert page.locator("#sites tbody th").all_inner_texts() == ["unknown", name, "B"]
    assert page.locator("#confusion tr").last.inner_text().split() == ["background", "1", "1"]
    first, second = page.locator("#misses figcaption").all_inner_texts()
    assert f"wolf, taken for {name} (0.80)" in first and "scored only 0.40" in second
    assert page.locator("#false-alarms figure").count() == 2
    assert page.evaluate("[...document.images].map(x => x.naturalWidth > 0)") == [True, True]
