"""DINOv3 and DINOv2 (eqs. 1-2), through transformers."""

from collections.abc import Sequence

from torch import Tensor
from transformers import AutoModel
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ..errors import UserError
from ..layers.common import to_map
from .base import FrozenEncoder
from .hub import load_pretrained
from .source import WeightSource

_FINAL_NORM = {"dinov2": "layernorm", "dinov2_with_registers": "layernorm", "dinov3_vit": "norm"}


def check_statistics(name: str, mean: Sequence[float]) -> None:
    if "sat493m" in name.lower() and list(mean) == list(IMAGENET_DEFAULT_MEAN):
        raise UserError(
            f"{name} was trained on satellite images. Add: "
            'MODEL.DINO.MEAN "[0.430, 0.411, 0.296]" MODEL.DINO.STD "[0.213, 0.156, 0.143]"'
        )


class DinoEncoder(FrozenEncoder):
    """Gives a map of patch tokens for each of ``blocks``, after the model's final layer norm.

    Args:
        name: a Hugging Face name, or a folder written by ``save_pretrained``.
        blocks: counted from 0.
        revision: a commit of the hub repository; by default its main branch.
    """

    def __init__(
        self,
        name: str,
        blocks: Sequence[int],
        size: int,
        mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        std: Sequence[float] = IMAGENET_DEFAULT_STD,
        revision: str = "",
    ) -> None:
        model, directory = load_pretrained(
            AutoModel, name, "MODEL.DINO.NAME", _FINAL_NORM, revision
        )
        config = model.config
        if not all(0 <= block < config.num_hidden_layers for block in blocks):
            raise UserError(f"MODEL.DINO.BLOCKS: {name} has 0 to {config.num_hidden_layers - 1}.")
        source = WeightSource.from_directory("DINO", directory)
        super().__init__(model, name, source, size, config.patch_size, mean, std)
        self.channels = config.hidden_size
        self.blocks = list(blocks)

    def features(self, pixels: Tensor, grid: tuple[int, int]) -> list[Tensor]:
        states = self.model(pixels, output_hidden_states=True).hidden_states[1:]
        norm = getattr(self.model, _FINAL_NORM[self.model.config.model_type])
        patches = grid[0] * grid[1]  # they follow the class token and any registers
        return [to_map(norm(states[block][:, -patches:]), grid) for block in self.blocks]
