"""Detection from names alone. The tests supply what the two pretrained models would see."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from tibet_d2 import Detector
from tibet_d2.encoders import ClipEncoder, PretrainedDetector
from tibet_d2.encoders.detector import Borrowed
from tibet_d2.knowledge.species import Species
from tibet_d2.modeling.clip_rcnn.names import rivals

WORDS = ["okapi", "zebra", "bongo"]
# From left to right: the detector's belief in an animal, a person and a vehicle; CLIP's in WORDS.
SCENE = [
    ([0.99, 0, 0], [1, 0, 0]),
    ([0.9, 0, 0], [0, 1, 0]),
    ([0.1, 0.8, 0], [1, 0, 0]),
    ([0, 0, 0.7], [1, 0, 0]),
    ([0.6, 0, 0], [1, 0, 1]),
]


@pytest.fixture
def photo(monkeypatch, synthetic):
    kinds, looks = (torch.tensor(x).float() for x in zip(*SCENE, strict=True))
    boxes = torch.tensor([[i / 5, 0.25, (i + 1) / 5, 0.75] for i in range(5)])
    twice = [0, 1, 2, 3, 4, 0]  # the detector finds the first animal with two of its queries
    found = Borrowed(boxes[twice], kinds[twice], kinds.sum(1)[twice], torch.zeros(6, 16))

    def embed_text(self, texts):
        return torch.tensor([[float(word in text) for word in WORDS] for text in texts])

    def embed_crops(self, image, boxes):
        return F.normalize(looks[(5 * boxes[:, 0]).round().long()])

    monkeypatch.setattr(PretrainedDetector, "forward", lambda self, image: found)
    monkeypatch.setattr(ClipEncoder, "embed_text", embed_text)
    monkeypatch.setattr(ClipEncoder, "embed_crops", embed_crops)
    return synthetic.parent / "val/images/synthetic-000.jpg"


def test_one_name_is_not_given_to_other_animals_people_or_vehicles(command, photo, tiny, tmp_path):
    assert command("detect", photo, "--species", "okapi, Human", "--out", tmp_path, *tiny) == 0
    results = json.loads((tmp_path / "detections.json").read_text())
    assert results["classification_categories"] == {"0": "okapi"}
    found = results["images"][0]["detections"]
    kinds = [results["detection_categories"][x["category"]] for x in found]
    assert kinds == ["animal", "animal", "person", "vehicle", "animal"]
    assert ["classifications" in x for x in found] == [True, False, False, False, True]
    assert found[1]["bbox"] == [0.2, 0.25, 0.2, 0.5]


def test_a_doubtful_name_does_not_lose_the_animal(photo, tiny, tmp_path):
    (tmp_path / "species.yaml").write_text("species: [{name: okapi}, {name: bongo}]")
    detector = Detector.from_species(file=tmp_path / "species.yaml", overrides=tiny)
    last = detector(photo)[-1:]
    assert (last.scores.item(), last.species_scores.item()) == pytest.approx((0.45, 0.5))
    assert detector.classes == ["okapi", "bongo", "animal", "person", "vehicle"]


def test_descriptions_give_a_species_no_lead_of_their_own(tiny):
    detector = Detector.from_species("kiang", overrides=tiny)
    crop, model = F.normalize(torch.randn(16), dim=0), detector.network.model
    each = model.clip.embed_text(detector.network.about.species[0].prompts) @ crop
    assert len(each) > 3 and (model.bank[0] @ crop).item() == pytest.approx(
        each.mean().item(), abs=1e-5
    )


def test_any_animal_needs_no_species(photo, tiny):
    detector = Detector.from_species("animal", overrides=tiny)
    assert detector(photo).pred_classes.tolist() == [0, 0, 1, 2, 0]


def test_a_species_does_not_compete_with_itself():
    everyone = {s.name for s in rivals([])}
    left = {s.name for s in rivals([Species(x) for x in ("Rhino", "zebras", "grey_fox", "ant")])}
    assert everyone - left == {"rhinoceros", "zebra", "fox"}


@pytest.mark.parametrize("min_score", [0.3, 0.85])
def test_people_are_blurred_even_below_the_threshold(command, photo, tiny, tmp_path, min_score):
    stripes = np.tile(np.array([0, 255], np.uint8).repeat(4), (300, 50))
    Image.fromarray(stripes).save(tmp_path / "a.png")
    flags = "--species", "okapi", "--min-score", min_score, "--draw", "--out", tmp_path / "out"
    assert command("detect", tmp_path / "a.png", *flags, *tiny) == 0
    (thumbnail,) = (tmp_path / "out/thumbnails").rglob("*.jpg")
    plain = thumbnail.with_stem(thumbnail.stem.partition("-")[0])
    Image.fromarray(stripes).save(plain)  # as a model that detects no people would leave it
    assert command("detect", tmp_path / "a.png", *flags, *tiny) == 0
    (entry,) = json.loads((tmp_path / "out/detections.json").read_text())["images"]
    assert any(x["category"] == "2" for x in entry["detections"]) == (min_score < 0.8)
    files = list((tmp_path / "out").rglob("*.jpg"))
    assert len(files) == 3
    for pixels in (np.asarray(Image.open(file).convert("L")) for file in files):
        person, animal = pixels[120:200, 170:230], pixels[120:200, 90:140]
        assert person.std() < 30 and animal.std() > 100
