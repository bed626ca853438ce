"""Wildlife detectors for Detectron2.

The public names load on first use, so that ``tibet-d2 --help`` starts at once and
``tibet_d2.layers`` imports where Detectron2 is not installed.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import needs_detectron2

if TYPE_CHECKING:
    from .config import add_tibet_config
    from .evaluation.evaluator import WildlifeEvaluator
    from .inference.detector import Detector

__all__ = ["Detector", "WildlifeEvaluator", "add_tibet_config"]

_HOMES = {
    "Detector": ".inference.detector",
    "WildlifeEvaluator": ".evaluation.evaluator",
    "add_tibet_config": ".config",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "Detector":  # which needs no models if it has a compiled one
        with needs_detectron2():
            import_module(".modeling.build", __name__)  # fills Detectron2's registries
    return getattr(import_module(_HOMES[name], __name__), name)


os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would report to its makers

if os.environ.get("DETECTRON2_ENV_MODULE"):
    # Detectron2 will import our plugin, which must not find our other modules half loaded.
    import_module("detectron2")
