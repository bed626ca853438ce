"""Image-encoder weights in RegionCLIP's layout: OpenAI's ``visual.*`` keys, under ``backbone.``."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ..errors import UserError, first_line
from ..files import atomic_path
from .torch_archive import read_float_tensors

PREFIX = "backbone."


def read_region_weights(file: Path) -> dict[str, Tensor]:
    """Return the image encoder's tensors in a published ``.pth`` or a ``.safetensors`` file."""
    if not file.is_file():
        raise UserError(f"{file}: MODEL.CLIP.REGION_WEIGHTS is not a file.")
    if file.suffix != ".safetensors":
        return read_float_tensors(file, PREFIX)
    try:
        return {key: x for key, x in load_file(file).items() if key.startswith(PREFIX)}
    except SafetensorError as error:
        raise UserError(f"{file}: not a file of plain weights: {first_line(error)}") from error


def load_region_weights(visual: nn.Module, file: Path) -> None:
    state = read_region_weights(file)
    for key, value in visual.state_dict().items():
        if value.is_floating_point():  # Detectron2's frozen batch norms keep no count of batches
            found = state.get(PREFIX + key)
            if found is None or found.shape != value.shape:
                raise UserError(
                    f"{file}: has no {PREFIX}{key} of shape {tuple(value.shape)}. It must be a "
                    "RegionCLIP checkpoint of the architecture that MODEL.CLIP.NAME gives."
                )
            value.copy_(found)


def write_region_weights(state: Mapping[str, Tensor], file: Path) -> None:
    with atomic_path(file) as partial:
        copies = {key: x.cpu().contiguous().clone() for key, x in state.items()}  # of any views
        partial.write_bytes(save(copies))
