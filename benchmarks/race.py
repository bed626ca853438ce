"""The AP that a peer reaches in a given time: ``race.py DATA yolo11n|faster_rcnn MINUTES``.

YOLO11n trains from scratch with Ultralytics' defaults, and Faster R-CNN from an ImageNet backbone.
Each one's schedule is fitted to the time, and our own evaluator scores it.
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
import yaml
from accuracy import average_precision
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.solver import build_optimizer
from detectron2.structures import Boxes, BoxMode, Instances
from detectron2.utils.events import EventStorage
from peers import faster_rcnn, yolo
from torchvision.ops import box_convert

from tibet_d2.console import track
from tibet_d2.data.dataset import Photo
from tibet_d2.data.discover import training_splits
from tibet_d2.hardware import configure_malloc

RCNN_RATE, RCNN_WARMUP = 0.005, 0.1  # for two photos a step; and as a share of the time

Predict = Callable[[Photo], Instances]


def train_yolo(photos: Sequence[Photo], species: list[str], minutes: float) -> Predict:
    model = yolo("yolo11n")
    with tempfile.TemporaryDirectory() as name:
        for part, some in ("train", photos), ("val", photos[:2]):
            (folder := Path(name, part)).mkdir()
            for i, photo in enumerate(some):
                (folder / f"{i}.jpg").symlink_to(photo.path.resolve())
                corners = torch.tensor(photo.boxes / ([photo.width, photo.height] * 2))
                rows = zip(
                    photo.classes, box_convert(corners, "xyxy", "cxcywh").tolist(), strict=True
                )
                lines = (" ".join(map(str, [c, *box])) for c, box in rows)
                (folder / f"{i}.txt").write_text("\n".join(lines))
        data = Path(name, "data.yaml")
        data.write_text(yaml.dump({"path": name, "train": "train", "val": "val", "names": species}))
        threads = torch.get_num_threads()  # Ultralytics would leave a core idle
        model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
        model.train(data=str(data), time=minutes / 60, project=name, device="cpu", plots=False)

    def predict(photo: Photo) -> Instances:
        found = model.predict(photo.path, conf=0.001)[0].boxes
        fields = {"scores": found.conf, "pred_classes": found.cls.long()}
        return Instances((photo.height, photo.width), pred_boxes=Boxes(found.xyxy), **fields)

    return predict


def train_faster_rcnn(photos: Sequence[Photo], species: list[str], minutes: float) -> Predict:
    cfg, model = faster_rcnn(len(species))
    # Half of the usual size gives four times the steps, which is worth more on a CPU.
    cfg.INPUT.MIN_SIZE_TRAIN, cfg.INPUT.MIN_SIZE_TEST = (320, 352, 384, 416), 400
    cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE, cfg.MODEL.RPN.POST_NMS_TOPK_TEST = 128, 300
    records = [
        {
            "file_name": str(photo.path),
            "annotations": [
                {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": c}
                for box, c in zip(photo.boxes.tolist(), photo.classes.tolist(), strict=True)
            ],
        }
        for photo in photos
    ]
    batches = build_detection_train_loader(records, mapper=DatasetMapper(cfg), total_batch_size=2)
    optimizer, start = build_optimizer(cfg, model), time.monotonic()
    with EventStorage():
        for batch in batches:
            if (spent := (time.monotonic() - start) / 60 / minutes) >= 1:
                break
            for group in optimizer.param_groups:
                group["lr"] = RCNN_RATE * min(spent / RCNN_WARMUP, math.cos(spent * math.pi / 2))
            optimizer.zero_grad()
            sum(model(batch).values()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
            optimizer.step()
    model.eval()
    mapper = DatasetMapper(cfg, is_train=False)

    @torch.no_grad()
    def predict(photo: Photo) -> Instances:
        return model([mapper({"file_name": str(photo.path)})])[0]["instances"]

    return predict


def main(data: str, peer: str, minutes: str) -> None:
    configure_malloc(reuse_freed_memory=True)
    train, val = training_splits(Path(data))
    assert val is not None, "DATA needs a validation split"
    species = train.boxed_species()
    trainer = {"yolo11n": train_yolo, "faster_rcnn": train_faster_rcnn}[peer]
    predict = trainer(train.for_training(species), species, float(minutes))
    results = [predict(photo) for photo in track(val.photos, "Detecting", len(val.photos))]
    print(f"{peer} after {minutes} min:", average_precision(val.led_by(species), results))


if __name__ == "__main__":
    main(*sys.argv[1:])
