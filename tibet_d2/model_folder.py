"""Where a model's files are. This needs no PyTorch, so that a compiled model starts at once."""

from pathlib import Path

from .errors import UserError

CONFIG, WEIGHTS, SPECIES = "config.yaml", "model.safetensors", "species.yaml"
REGION_ENCODER = "region_encoder.safetensors"
GRAPH = "model.onnx"


def find_model(path: str | Path) -> Path:
    """The model folder, given itself, its weights file or the run that holds it."""
    if folder := _trained(Path(path)):
        return folder
    if Path(path).suffix in (".pkl", ".pth"):
        raise UserError(
            f"{path}: is for Detectron2's own scripts. Give the `model` folder of a finished run, "
            'or, since the encoders load their own weights, add: MODEL.WEIGHTS ""'
        )
    raise UserError(f"{path}: holds no {WEIGHTS}. Give the `model` folder of a finished run.")


def find_graph(path: str | Path) -> Path | None:
    """An exported model, given itself or a folder that holds it and no trained weights."""
    path = Path(path)
    if path.suffix.lower() == ".onnx":
        return path
    return path / GRAPH if (path / GRAPH).is_file() and not _trained(path) else None


def _trained(path: Path) -> Path | None:
    folders = [path.parent] if path.name == WEIGHTS else [path, path / "model"]
    return next((folder for folder in folders if (folder / WEIGHTS).is_file()), None)
