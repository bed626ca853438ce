"""The stages of CLIP's ResNet, shared out between the backbone and the region encoder."""

from collections import OrderedDict
from collections.abc import Sequence

from detectron2.layers import FrozenBatchNorm2d
from open_clip.modified_resnet import ModifiedResNet
from torch import nn

from ...encoders import ClipEncoder, Frozen
from ...errors import UserError
from ...layers.common import fold_batch_norms

STAGES = ("stem", "layer1", "layer2", "layer3", "layer4", "attnpool")
_STEM = ("conv1", "bn1", "act1", "conv2", "bn2", "act2", "conv3", "bn3", "act3", "avgpool")


class ClipStages(nn.Module):
    """Takes ``names`` out of ``clip``, and freezes the first ``freeze_at`` of ``STAGES``.

    The others train, with their batch norms fixed, and only they are saved.
    """

    def __init__(self, clip: ClipEncoder, names: Sequence[str], freeze_at: int) -> None:
        super().__init__()
        visual = clip.model.visual
        if not isinstance(visual, ModifiedResNet):
            raise UserError(f"CECS-CLIP needs one of CLIP's ResNets, and {clip.name} is a ViT.")
        stem = nn.Sequential(OrderedDict((name, getattr(visual, name)) for name in _STEM))
        frozen, self.tuned = nn.ModuleDict(), nn.ModuleDict()
        for name in names:
            stage = stem if name == "stem" else getattr(visual, name)
            if name in STAGES[: max(freeze_at, 1)]:
                fold_batch_norms(stage)
                frozen[name] = stage
            else:
                stage = FrozenBatchNorm2d.convert_frozen_batchnorm(stage)
                self.tuned[name] = stage.requires_grad_(True)
                if name == "attnpool":  # no gradient reaches it, which DDP would wait for
                    stage.k_proj.bias.requires_grad_(False)
        self.frozen = Frozen(frozen, clip.name, clip.source, clip.fingerprint)

    def __getitem__(self, name: str) -> nn.Module:
        return self.tuned[name] if name in self.tuned else self.frozen.model[name]
