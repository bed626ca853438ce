"""Unlabelled photos, labelled by a teacher for another detector to learn from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import load_model_config
from ..config import load_config, min_score
from ..console import say
from ..data.dataset import Photo, Split, positions
from ..encoders.source import compute_weights_digest
from ..errors import UserError
from ..files import read_json, read_text, write_text
from ..inference.card import Media
from ..inference.detector import Detector
from ..inference.folder import Options, detect_files
from ..inference.journal import Entry
from ..inference.megadetector import RESULTS, sightings
from ..knowledge.species import describe, name_key
from ..knowledge.vocabulary import kind_of
from ..model_folder import WEIGHTS
from ..processes import from_first, is_first
from .run_folder import CHECKPOINT, read_checkpoint, run_identity
from .settings import complete_config, set_species
from .supervised import fit_detector
from .unlabelled import new_photos

TEACHER, LABELS = "teacher", "unlabelled"
TEACHER_DIGEST = "teacher.sha256"
DOUBT = 0.5  # of the teacher's threshold: a photo with a box above this is not known to be empty
_STUDENTS_OWN = ("INPUT.", "SOLVER.", "TEST.", "MODEL.WEIGHTS")


@dataclass(frozen=True)
class Teaching:
    unlabelled: Path
    teacher: Path | CfgNode  # a model, or how to train one on the labels
    tests: list[Photo] = field(default_factory=list)  # never to be learned from


def teacher_config(student: CfgNode, settings: Sequence[str]) -> CfgNode:
    """CECS-CLIP, with those of the command line's ``settings`` that suit any detector."""
    pairs = zip(settings[::2], settings[1::2], strict=True)
    shared = [x for pair in pairs if not pair[0].startswith(_STUDENTS_OWN) for x in pair]
    cfg = load_config("cecs_clip", shared)
    cfg.OUTPUT_DIR = str(Path(student.OUTPUT_DIR, TEACHER))
    cfg.SOLVER.IMS_PER_BATCH += -cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size()
    return cfg


def teach(cfg: CfgNode, teaching: Teaching, photos: list[Photo], val: Split | None) -> list[Photo]:
    """The unlabelled photos, with the teacher's boxes."""
    run, teacher = Path(cfg.OUTPUT_DIR), teaching.teacher
    if any((run / x).exists() for x in (CHECKPOINT, "model")) and not (run / LABELS).exists():
        raise UserError(f"{run}: holds a run that had no teacher. Train into another folder.")
    scored = teaching.tests + (val.photos if val else [])
    media = from_first(new_photos(teaching.unlabelled, photos, scored) if is_first() else None)
    assert media is not None
    if (run / CHECKPOINT).exists():  # other hardware would move the boxes a little
        _check_same_teacher(run, teacher if isinstance(teacher, Path) else run / TEACHER / "model")
        say(f"Keeping the teacher's labels in {run / LABELS}")
    else:
        teacher = (
            teacher if isinstance(teacher, Path) else _train_teacher(cfg, teacher, photos, val)
        )
        label(cfg, teacher, media)
        if is_first():
            write_text(run / LABELS / TEACHER_DIGEST, _compute_teacher_digest(teacher))
    return taught_photos(cfg, media)


def _compute_teacher_digest(teacher: Path) -> str:
    """Hash the weights, prompts and threshold, on which the pseudo-labels depend."""
    cfg = load_model_config(teacher)
    prompts = [x.prompts for x in describe(cfg.MODEL.SPECIES.NAMES, cfg.MODEL.SPECIES.FILE)]
    parts = compute_weights_digest([teacher / WEIGHTS]), prompts, min_score(cfg)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _check_same_teacher(run: Path, teacher: Path) -> None:
    record, own_teacher = run / LABELS / TEACHER_DIGEST, run / TEACHER / "model"
    if not (teacher / WEIGHTS).exists():
        raise UserError(
            f"{run}: holds a run that learned from another teacher, or {teacher} has been deleted. "
            "Give --teacher with the model that it began with."
        )
    if record.exists():
        is_same = read_text(record) == _compute_teacher_digest(teacher)
    elif own_teacher.exists():
        is_same = _compute_teacher_digest(own_teacher) == _compute_teacher_digest(teacher)
    else:  # before 0.5.0, the labels recorded nothing of their teacher but its threshold
        metadata = read_json(run / LABELS / RESULTS)["info"]["detector_metadata"]
        threshold = DOUBT * min_score(load_model_config(teacher))
        is_same = metadata["typical_detection_threshold"] == threshold
    if not is_same:
        raise UserError(
            f"{run}: holds a run that learned from another teacher. Give the --teacher that it "
            "began with, or train into another folder."
        )


def _train_teacher(student: CfgNode, cfg: CfgNode, photos: list[Photo], val: Split | None) -> Path:
    cfg = cfg.clone()
    set_species(cfg, student.MODEL.SPECIES.NAMES)
    cfg.MODEL.SPECIES.FILE = student.MODEL.SPECIES.FILE
    cfg, run = complete_config(cfg, photos), Path(cfg.OUTPUT_DIR)
    # Labelling has begun only if the teacher was finished. Its checkpoint says on what.
    if not (read_checkpoint(run, run_identity(cfg, photos)) and (run.parent / LABELS).exists()):
        say("First the teacher, CECS-CLIP, learns from the labels.")
        fit_detector(cfg, photos, val)
        comm.synchronize()
    return run / "model"


def label(cfg: CfgNode, teacher: Path, media: Media) -> None:
    """Detect into the run's folder. It can be continued."""
    hardware = [x for k in ("DEVICE", "PRECISION", "RUNTIME") for x in (f"MODEL.{k}", cfg.MODEL[k])]
    detector, species = Detector.load(teacher, overrides=hardware), cfg.MODEL.SPECIES.NAMES
    if set(map(name_key, detector.species)) != set(map(name_key, species)):
        raise UserError(
            f"{teacher}: knows {', '.join(detector.species)}, but the labels are of "
            f"{', '.join(species)}."
        )
    detector.min_score *= DOUBT
    detect_files(media, Path(cfg.OUTPUT_DIR, LABELS), lambda: detector, Options())
    comm.synchronize()


def taught_photos(cfg: CfgNode, media: Media) -> list[Photo]:
    """What :func:`label` found, with classes that index ``cfg``'s species."""
    out = Path(cfg.OUTPUT_DIR, LABELS)
    results = read_json(out / RESULTS)
    if {x["file"] for x in results["images"]} != set(media.names):
        raise UserError(f"{out}: holds the labels of other photos. Train into another folder.")
    sure = results["info"]["detector_metadata"]["typical_detection_threshold"] / DOUBT
    # A class such as "people" is reported by its kind alone.
    species = [kind_of(name) or name for name in cfg.MODEL.SPECIES.NAMES]

    def photo(entry: Entry) -> Photo:
        found = sightings(entry, results["classification_categories"])
        found, size = [x for x in found if x.score >= sure], (entry["width"], entry["height"])
        boxes = np.array([x.box for x in found]).reshape(-1, 4) * (size * 2)
        boxes[:, 2:] += boxes[:, :2]
        labels = boxes, positions([x.label for x in found], species), np.zeros(len(found), bool)
        return Photo(entry["file"], media.root / entry["file"], *size, *labels)

    entries = [x for x in results["images"] if "failure" not in x]
    photos = list(map(photo, entries))
    animals = [x for x in photos if len(x.boxes)]
    if not animals:
        raise UserError(f"{media.root}: the teacher finds no animal. See {out / 'index.html'}")
    # Most of a card is empty, and would crowd the animals out of training.
    empty = [x for x, entry in zip(photos, entries, strict=True) if not entry["detections"]]
    empty = empty[:: -(-len(empty) // len(animals)) or 1]
    boxes = sum(len(x.boxes) for x in animals)
    say(f"The teacher adds {boxes} animals in {len(animals)} photos, and {len(empty)} empty ones.")
    return animals + empty
