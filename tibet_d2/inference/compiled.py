"""Opening a model folder in the fastest runtime: on a CPU, a graph that is compiled once and kept.

PyTorch is imported only if there is no such graph, or if there may be a GPU.
"""

import hashlib
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ..console import waiting
from ..errors import UserError
from ..files import atomic_path, compute_sha256, write_text
from ..model_folder import CONFIG, SPECIES, WEIGHTS
from .network import Network
from .onnx_network import OnnxNetwork

KEPT = 8  # graphs, of 100 to 200 MB each
_CHECKSUM_SUFFIX = ".sha256"


def open_model(folder: Path, overrides: Sequence[str]) -> Network:
    file = _cached_file(folder, overrides)
    if not shutil.which("nvidia-smi") and (kept := _reuse(file)):
        return kept
    from ..checkpoint import load_model_config
    from .export.build import build_graph, obstacle
    from .torch_network import TorchNetwork

    cfg = load_model_config(folder, overrides)
    options = cfg.MODEL
    if options.RUNTIME == "pytorch" or options.DEVICE != "cpu" or options.PRECISION == "bf16":
        return TorchNetwork.load(cfg, folder)
    with ExitStack() as stack:
        with suppress(OSError):  # a cache that cannot be written costs only time
            file.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(file.with_name(".lock")))
        if kept := _reuse(file):
            return kept
        network = TorchNetwork.load(cfg, folder)
        if obstacle(network):
            return network
        with waiting("Compiling the model for this CPU. That is done once, in about a minute."):
            graph = build_graph(network, int8=options.PRECISION == "auto").SerializeToString()
        with suppress(OSError):
            _keep(file, graph)
    return OnnxNetwork(graph)


def _cached_file(folder: Path, overrides: Sequence[str]) -> Path:
    """Named for all that the graph is made from, this package's code included."""
    key = hashlib.sha256(repr([*overrides]).encode())
    own = [folder / name for name in (CONFIG, SPECIES, WEIGHTS)]
    named = [*own, *folder.glob("region_encoder.*"), *(Path(str(x)) for x in overrides)]
    code = sorted(Path(__file__).parents[1].rglob("*.py"))
    for file in filter(os.path.isfile, named + code):
        key.update(compute_sha256(file).encode())
    cache = Path(os.environ.get("TIBET_D2_CACHE") or user_cache_path("tibet_d2"))
    return cache / "compiled" / f"{key.hexdigest()[:32]}.onnx"


def _reuse(file: Path) -> Network | None:
    """None, if it is absent or damaged."""
    with suppress(OSError):
        os.utime(file)
    with suppress(OSError, UserError):
        # ONNX Runtime would load damaged weights without an error.
        if compute_sha256(file).encode() == file.with_suffix(_CHECKSUM_SUFFIX).read_bytes():
            return OnnxNetwork(file)
    return None


def _keep(file: Path, graph: bytes) -> None:
    with atomic_path(file) as partial:
        partial.write_bytes(graph)
    write_text(file.with_suffix(_CHECKSUM_SUFFIX), hashlib.sha256(graph).hexdigest())
    for old in sorted(file.parent.glob("*.onnx"), key=os.path.getmtime)[:-KEPT]:
        old.unlink()
        old.with_suffix(_CHECKSUM_SUFFIX).unlink(missing_ok=True)
