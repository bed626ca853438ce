"""The text bank: one CLIP vector for each species."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..encoders import ClipEncoder
from .species import Species


def mean_prompts(clip: ClipEncoder, species: Sequence[Species]) -> Tensor:
    """[species, channels]: the mean of each one's prompts' unit vectors."""
    prompts = [s.prompts for s in species]
    vectors = clip.embed_text([prompt for some in prompts for prompt in some])
    return torch.stack([x.mean(0) for x in vectors.split(list(map(len, prompts)))])


def text_bank(clip: ClipEncoder, species: Sequence[Species]) -> Tensor:
    """The same as unit vectors."""
    return F.normalize(mean_prompts(clip, species))
