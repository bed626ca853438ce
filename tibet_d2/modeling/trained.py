"""A guard against inference with weights that are still random."""

from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor, nn

from ..errors import UserError


def is_config_of_a_run(cfg: CfgNode) -> bool:
    """Whether training wrote ``cfg``. It gives the species count to every kind of head."""
    counts = cfg.MODEL.ROI_HEADS.NUM_CLASSES, cfg.MODEL.RETINANET.NUM_CLASSES
    return set(counts) == {len(cfg.MODEL.SPECIES.NAMES)}


class TrainedModule(nn.Module):
    """A module that infers only after a training pass, or after all of its weights were loaded.

    Detectron2's checkpointer accepts an empty ``MODEL.WEIGHTS``, and only warns of missing keys.
    The boxes of an untrained head on pretrained encoders would look plausible.
    """

    _has_weights = False

    def check_weights(self) -> None:
        """Call this at the start of ``forward``."""
        self._has_weights |= self.training
        if not self._has_weights:
            raise UserError(
                f"{type(self).__name__} has untrained weights: MODEL.WEIGHTS is empty, or lacks "
                "some of them. Open a model directory with tibet_d2.Detector.load, or set "
                "MODEL.WEIGHTS to a checkpoint from Detectron2's train_net.py."
            )

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *args: Any) -> None:
        keys = (prefix + name for name, x in self.named_parameters() if x.requires_grad)
        self._has_weights |= all(key in state for key in keys)
        super()._load_from_state_dict(state, prefix, *args)
