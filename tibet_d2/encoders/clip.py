"""CLIP's image encoder (eq. 1) and text encoder (eq. 10), ResNet or ViT, through open_clip."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from open_clip.modified_resnet import ModifiedResNet
from open_clip.pretrained import download_pretrained_from_hf
from open_clip.transformer import VisionTransformer
from torch import Tensor, nn
from torchvision.ops import roi_align

from ..errors import UserError
from ..files import read_text
from ..layers.common import to_tokens
from ..layers.regions import attention_pool
from .base import FrozenEncoder, digest
from .hub import check_no_custom_code, fetch, resolve_commit
from .region_weights import load_region_weights
from .source import OPEN_CLIP_WEIGHTS, WeightSource, find_weight_files

TEXTS_AT_ONCE, CROPS_AT_ONCE = 64, 8
CROP_MARGIN = 1.1
OPEN_CLIP_CONFIG = "open_clip_config.json"


def check_activation(name: str, pretrained: str) -> None:
    """open_clip only warns when it runs weights with another activation than they were made for."""
    name = name.replace("/", "-")
    needed = open_clip.get_pretrained_cfg(name, pretrained).get("quick_gelu")
    if needed and not open_clip.get_model_config(name).get("quick_gelu"):
        raise UserError(
            f"The {pretrained} weights of {name} need QuickGELU. Give: MODEL.CLIP.NAME "
            f"{name}-quickgelu"
        )


def _load_open_clip(name: str, tag: str | None, revision: str) -> tuple[Any, Any, WeightSource]:
    """Return the model, its tokenizer and its source. open_clip itself takes no ``revision``."""
    if tag is not None:
        options = open_clip.get_pretrained_cfg(name.replace("/", "-"), tag)
        file = tag
        if options.get("hf_hub"):
            repository, _, file_name = options["hf_hub"].rpartition("/")
            file = download_pretrained_from_hf(
                repository, file_name, resolve_commit(repository, revision)
            )
        elif options:
            file = open_clip.download_pretrained(options)
        preprocessing = {key: options[key] for key in options.keys() & {"mean", "std"}}
        model = open_clip.create_model(
            name, str(file), force_preprocess_cfg=preprocessing, require_pretrained=True
        )
        return model, open_clip.get_tokenizer(name), WeightSource.from_files("CLIP", [Path(file)])

    directory = Path(name.removeprefix("local-dir:"))
    if is_on_hub := name.startswith("hf-hub:"):
        repository = name.removeprefix("hf-hub:")
        commit = resolve_commit(repository, revision)
        directory = Path(hf_hub_download(repository, OPEN_CLIP_CONFIG, revision=commit)).parent
        download_pretrained_from_hf(repository, revision=commit)
    check_no_custom_code(directory / OPEN_CLIP_CONFIG)
    # By itself, open_clip may prefer a pickle to the safetensors file beside it.
    weights = find_weight_files(directory, OPEN_CLIP_WEIGHTS)[0]
    model = _create_without_weights(directory)
    open_clip.load_checkpoint(model, str(weights))
    # A tokenizer other than CLIP's own has further files, which open_clip downloads by itself.
    needs_hub = is_on_hub and "tokenizer" in read_text(directory / OPEN_CLIP_CONFIG)
    tokenizer = open_clip.get_tokenizer(name if needs_hub else f"local-dir:{directory}")
    return model, tokenizer, WeightSource.from_files("CLIP", [weights])


def _create_without_weights(directory: Path) -> Any:
    logger = logging.getLogger(open_clip.factory.__name__)
    was_disabled, logger.disabled = logger.disabled, True  # it would warn of random weights
    try:
        return open_clip.create_model(
            f"local-dir:{directory}", load_weights=False, pretrained_text=False
        )
    finally:
        logger.disabled = was_disabled


class ClipEncoder(FrozenEncoder):
    """Gives one map: the last before CLIP pools the image.

    Args:
        name: an open_clip architecture, ``hf-hub:ORG/REPO``, or a folder in open_clip's layout.
        pretrained: open_clip's tag for an architecture's weights.
        size: for a ResNet. A ViT takes the square that its position embeddings were trained on.
        region_weights: a file of RegionCLIP weights that replace the image encoder's.
        revision: a commit of the hub repository; by default its main branch.
    """

    def __init__(
        self, name: str, pretrained: str, size: int, region_weights: str = "", revision: str = ""
    ) -> None:
        tag = None if ":" in name or Path(name).is_dir() else pretrained
        load = partial(_load_open_clip, name, tag, revision)
        model, tokenizer, source = fetch(load, name, "MODEL.CLIP.NAME", revision)
        visual = model.visual
        if isinstance(visual, ModifiedResNet):
            stride, channels = 32, visual.attnpool.c_proj.in_features
        elif isinstance(visual, VisionTransformer):
            stride, channels = visual.patch_size[0], visual.transformer.width
            size = visual.image_size[0]
        else:
            raise UserError(f"CLIP {name!r} is neither a ResNet nor a ViT of open_clip's own.")
        mean, std = (visual.preprocess_cfg[key] for key in ("mean", "std"))
        super().__init__(model, f"{name}/{tag}" if tag else name, source, size, stride, mean, std)
        self.channels = channels
        self.tokenizer = tokenizer
        if region_weights:
            load_region_weights(visual, Path(region_weights))
            # Pretraining leaves the first convolution as it was.
            self.name, self.fingerprint = region_weights, digest(visual.parameters())

    def keep_only_image_features(self) -> None:
        """Free the text encoder and the pooling head, which hold 3/4 of RN50's weights."""
        if isinstance(visual := self.model.visual, ModifiedResNet):
            del visual.attnpool
        self.model = nn.ModuleDict({"visual": visual}).eval()

    def grid(self, height: int, width: int) -> tuple[int, int]:
        if isinstance(self.model.visual, VisionTransformer):
            return self.model.visual.grid_size
        return super().grid(height, width)

    def features(self, pixels: Tensor, grid: tuple[int, int]) -> list[Tensor]:
        return self.model.visual.forward_intermediates(
            pixels, indices=1, normalize_intermediates=True, intermediates_only=True
        )["image_intermediates"]

    @torch.no_grad()
    def embed_text(self, texts: Sequence[str]) -> Tensor:
        """Unit vectors [texts, channels]."""
        tokens = self.tokenizer(list(texts)).to(self.mean.device)
        vectors = [self._encode_text(some) for some in tokens.split(TEXTS_AT_ONCE)]
        return F.normalize(torch.cat(vectors).float())

    def _encode_text(self, tokens: Tensor) -> Tensor:
        model = self.model
        if getattr(model, "attn_mask", None) is None or model.text_pool_type != "argmax":
            return model.encode_text(tokens)
        # Attention is causal, so the padding after the last word, most of a prompt, can be cut.
        n = int(tokens.argmax(1).max()) + 1
        cut = {
            "positional_embedding": model.positional_embedding[:n],
            "attn_mask": model.attn_mask[:n, :n],
        }
        return torch.func.functional_call(model, cut, (None, tokens[:, :n]))[1]

    @torch.no_grad()
    def embed_crops(self, image: Tensor, boxes: Tensor) -> Tensor:
        """Unit vectors for ``boxes`` [N, 4], from 0 to 1, of an RGB ``image`` [3, H, W]."""
        visual = self.model.visual
        low, high = (boxes * boxes.new_tensor(image.shape[:0:-1] * 2)).chunk(2, dim=1)
        half = CROP_MARGIN * (high - low) / 2
        half = (half * half.amax(1, keepdim=True)).sqrt()  # half way to a square
        regions = torch.cat([(low + high) / 2 - half, (low + high) / 2 + half], dim=1)
        pixels, vectors = ((image - self.mean) / self.std)[None], []
        for some in regions.split(CROPS_AT_ONCE):
            crops = roi_align(pixels, [some], visual.image_size, aligned=True)
            crops = crops.contiguous(memory_format=torch.channels_last)
            if isinstance(visual, ModifiedResNet):
                tokens = to_tokens(self.features(crops, (0, 0))[0])
                vectors.append(attention_pool(visual.attnpool, tokens))
            else:
                vectors.append(visual(crops))
        return F.normalize(torch.cat(vectors).float())
