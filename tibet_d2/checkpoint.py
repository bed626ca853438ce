"""Saving and loading a model directory. Nothing in it is unpickled, or run."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from detectron2.config import CfgNode
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from .encoders import Frozen, PretrainedDetector
from .encoders.region_weights import write_region_weights
from .errors import UserError, first_line
from .files import atomic_path, check_format, write_text
from .knowledge.species import describe, write_species
from .model_config import read_model_config, remove_local_keys
from .model_folder import CONFIG, REGION_ENCODER, SPECIES, WEIGHTS

FORMAT_VERSION = 1

EncoderIds = dict[str, dict[str, str]]


def encoder_ids(model: nn.Module) -> EncoderIds:
    """Return the name, fingerprint and :class:`WeightSource` of each frozen module."""
    return {
        role: {"name": module.name, "fingerprint": module.fingerprint} | asdict(module.source)
        for role, module in model.named_modules()
        if isinstance(module, Frozen)
    }


def portable_config(cfg: CfgNode) -> CfgNode:
    """Without the settings that belong to one machine or one run."""
    cfg = cfg.clone()
    cfg.defrost()
    remove_local_keys(cfg)
    return cfg


def save_model(
    folder: Path,
    model: nn.Module,
    cfg: CfgNode,
    min_score: float | None,
    region_weights: Mapping[str, Tensor],
) -> None:
    """Write a model directory. The weights come last, since they mark it as complete.

    Args:
        region_weights: those of ``MODEL.CLIP.REGION_WEIGHTS``, if any, which no hub holds.
    """
    stored = portable_config(cfg)
    stored.TEST.MIN_SCORE = min_score
    if region_weights:
        write_region_weights(region_weights, folder / REGION_ENCODER)
        stored.MODEL.CLIP.REGION_WEIGHTS = REGION_ENCODER
    write_text(folder / CONFIG, stored.dump())
    (folder / REGION_ENCODER).with_suffix(".pth").unlink(missing_ok=True)  # from before 0.5.0
    if not (folder / SPECIES).exists():  # it may have been edited since this run first saved it
        write_species(folder / SPECIES, describe(cfg.MODEL.SPECIES.NAMES, cfg.MODEL.SPECIES.FILE))
    state = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
    metadata = {"format_version": str(FORMAT_VERSION), "encoders": json.dumps(encoder_ids(model))}
    with atomic_path(folder / WEIGHTS) as partial:
        partial.write_bytes(save(state, metadata))


def load_model_config(folder: Path, overrides: Sequence[str] = ()) -> CfgNode:
    return read_model_config(folder, _read_encoder_ids(folder), overrides)


def load_weights(model: nn.Module, folder: Path, for_inference: bool = True) -> None:
    """Load a model folder's weights. Any that do not fit, or other encoders, are an error."""
    stored = _read_encoder_ids(folder)
    check_encoder_ids(model, stored, folder)
    load_strictly(model, load_file(folder / WEIGHTS), folder / WEIGHTS)
    for role, module in model.named_modules():
        if (
            for_inference
            and isinstance(module, PretrainedDetector)
            and "digest" not in stored.get(role, {})
        ):
            module.restrict_to_coco_animals()  # as it was in training, before 0.5.0


def check_encoder_ids(model: nn.Module, stored: EncoderIds, source: Path) -> None:
    """Refuse encoders other than ``stored``, which has no digests if it is from before 0.5.0."""
    for role, current in encoder_ids(model).items():
        expected = current | stored.get(role, {})
        if any(expected[key] != current[key] for key in ("fingerprint", "digest")):
            raise UserError(
                f"{source}: trained on {expected['name']}, whose weights are not those now "
                f"loaded from {current['name']}."
            )


def load_strictly(model: nn.Module, state: Mapping[str, Tensor], source: Path) -> None:
    shapes = [{key: tuple(x.shape) for key, x in s.items()} for s in (state, model.state_dict())]
    if unfit := sorted({key for key, _ in shapes[0].items() ^ shapes[1].items()}):
        there, here = (found.get(unfit[0], "absent") for found in shapes)
        raise UserError(
            f"{source}: {len(unfit)} weights do not fit this config. {unfit[0]} is {there} in the "
            f"file, and {here} in the model."
        )
    model.load_state_dict(state)


def _read_encoder_ids(folder: Path) -> EncoderIds:
    try:
        with safe_open(folder / WEIGHTS, "pt") as file:
            metadata = file.metadata() or {}
        if "format_version" not in metadata:
            raise UserError(f"{folder / WEIGHTS}: not a tibet_d2 model.")
        check_format(folder, metadata["format_version"], FORMAT_VERSION)
        return {role: dict(x) for role, x in json.loads(metadata["encoders"]).items()}
    except (
        AttributeError,
        KeyError,
        RecursionError,
        SafetensorError,
        TypeError,
        ValueError,
    ) as error:
        raise UserError(f"{folder / WEIGHTS}: damaged: {first_line(error)}") from error
