"""Reading a model directory's ``config.yaml``, which someone else may have written."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import open_clip
import yaml
from detectron2.config import CfgNode

from .config import default_config, flatten, override
from .encoders.source import OPEN_CLIP_WEIGHTS, TRANSFORMERS_WEIGHTS, find_weight_files
from .errors import UserError, first_line
from .files import read_yaml_text
from .knowledge.species import name_key, read_species
from .model_folder import CONFIG, SPECIES, WEIGHTS

ENCODER_KEYS = "CLIP", "DINO", "PROPOSALS"  # under MODEL
# These belong to one machine or one run. They are neither stored nor read.
LOCAL_KEYS = (
    *("OUTPUT_DIR", "DATASETS", "CACHE", "DATALOADER.NUM_WORKERS"),
    *(f"MODEL.{key}" for key in ("DEVICE", "PRECISION", "RUNTIME", "WEIGHTS", "SPECIES.FILE")),
    *(f"MODEL.{key}.REVISION" for key in ENCODER_KEYS),  # the weights' metadata holds them
)


def read_model_config(
    directory: Path, encoders: Mapping[str, Mapping[str, str]], overrides: Sequence[str]
) -> CfgNode:
    """Return the stored config with ``overrides``, after checking every path that it names.

    Args:
        encoders: from the weights' metadata, as :func:`checkpoint.encoder_ids` gives them.
    """
    file, cfg = _get_own_file(directory, CONFIG), default_config()
    cfg.set_new_allowed(True)  # builds of Detectron2 differ in the keys that they have
    try:
        stored = yaml.safe_load(read_yaml_text(file))
        remove_local_keys(stored)
        cfg.merge_from_other_cfg(CfgNode(stored))
        names = [name_key(name) for name in cfg.MODEL.SPECIES.NAMES]
    except (AssertionError, AttributeError, TypeError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"{file}: damaged: {first_line(error)}") from error
    if not names:
        raise UserError(f"{file}: damaged: it names no species.")
    # Edits to species.yaml may change descriptions, but the class order is the config's.
    species_file = _get_own_file(directory, SPECIES)
    described = {name_key(species.name) for species in read_species(species_file)}
    for name in cfg.MODEL.SPECIES.NAMES:
        if name_key(name) not in described:
            raise UserError(f"{species_file}: the model's species {name!r} has no entry.")
    cfg.MODEL.SPECIES.FILE = str(species_file)
    if cfg.MODEL.CLIP.REGION_WEIGHTS:
        cfg.MODEL.CLIP.REGION_WEIGHTS = str(_get_own_file(directory, cfg.MODEL.CLIP.REGION_WEIGHTS))

    stored_settings = dict(flatten(cfg))
    override(cfg, overrides)
    for key in ENCODER_KEYS:
        if f"MODEL.{key}.NAME" not in overrides:
            _check_encoder_name(file, key, cfg.MODEL[key].NAME)
    if "MODEL.CLIP.PRETRAINED" not in overrides:
        _check_clip_tag(file, cfg.MODEL.CLIP.PRETRAINED)
    unchanged = [x for x in ENCODER_KEYS if _has_same_source(cfg, stored_settings, x)]
    pin_revisions(
        cfg, {role: x for role, x in encoders.items() if x.get("config_key") in unchanged}
    )
    return cfg


def remove_local_keys(node: dict) -> None:
    for key in LOCAL_KEYS:
        *parents, name = key.split(".")
        parent = node
        for step in parents:
            parent = parent.get(step, {})
        parent.pop(name, None)


def pin_revisions(cfg: CfgNode, encoders: Mapping[str, Mapping[str, str]]) -> None:
    """Set each ``REVISION`` that is empty to the one that the model was trained on."""
    for encoder in encoders.values():
        key, revision = encoder.get("config_key"), str(encoder.get("revision"))
        if key in ENCODER_KEYS and re.fullmatch(r"[\da-f]{40}", revision):
            cfg.MODEL[key]["REVISION"] = cfg.MODEL[key].REVISION or revision  # cfg may be frozen


def _has_same_source(cfg: CfgNode, settings: Mapping[str, object], key: str) -> bool:
    names = ("NAME", "PRETRAINED")
    return all(cfg.MODEL[key].get(x) == settings.get(f"MODEL.{key}.{x}") for x in names)


def _get_own_file(directory: Path, name: str) -> Path:
    """Symlinks may lead elsewhere only together with the weights, as in the hub's cache."""
    file, parents = directory / name, {directory.resolve(), (directory / WEIGHTS).resolve().parent}
    if Path(name).name != name or file.resolve().parent not in parents:
        raise UserError(f"{directory}: names {name}, which is outside that model directory.")
    return file


def _check_encoder_name(file: Path, key: str, name: str) -> None:
    """A local encoder must be in safetensors form, unless the user names it."""
    directory = Path(name.removeprefix("local-dir:"))
    if directory.is_file() or (directory.is_dir() and not _holds_safetensors(directory, key)):
        raise UserError(
            f"{file}: names the encoder {name}, which is not a directory of safetensors weights. "
            f"If you trust it, add: MODEL.{key}.NAME {name}"
        )


def _holds_safetensors(directory: Path, key: str) -> bool:
    """Whether the files that would be loaded are safetensors."""
    with suppress(FileNotFoundError):
        patterns = OPEN_CLIP_WEIGHTS if key == "CLIP" else TRANSFORMERS_WEIGHTS
        file = find_weight_files(directory, patterns)[0]
        has_index = (directory / "model.safetensors.index.json").exists()
        return file.suffix == ".safetensors" and (has_index or not file.match("model-*"))
    return False


def _check_clip_tag(file: Path, tag: str) -> None:
    """open_clip takes anything but a known tag for the path of a checkpoint."""
    if Path(tag).is_file() and tag not in {x for _, x in open_clip.list_pretrained()}:
        raise UserError(
            f"{file}: MODEL.CLIP.PRETRAINED names the file {tag}, and not one of open_clip's tags. "
            f"If you trust it, add: MODEL.CLIP.PRETRAINED {tag}"
        )
