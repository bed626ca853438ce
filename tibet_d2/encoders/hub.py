"""Loading pretrained models from Hugging Face: whole or not at all, and from the cache first."""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants, hf_hub_download, model_info, resolve_revision
from huggingface_hub.errors import RevisionResolutionError
from huggingface_hub.utils import httpx  # httpx2, from its version 2
from safetensors import SafetensorError
from transformers import AutoConfig, dynamic_module_utils
from transformers import logging as hub_log

from ..console import say
from ..errors import UserError, first_line
from ..files import read_json

_FAILURES = (
    httpx.HTTPError,
    ImportError,
    OSError,
    RevisionResolutionError,
    RuntimeError,
    SafetensorError,
    ValueError,
)
_CUSTOM_CODE = re.compile(r'"(trust_remote_code)": (?!false)|"(\w*implementation\w*)": [^,]*/')


def fetch[T](load: Callable[[], T], name: str, setting: str, revision: str = "") -> T:
    """``load()``, which reads the model ``name``. ``setting`` is where the user gave that.

    The libraries ask the hub even about files that they have. On a bad connection that waits or
    fails, and on a good one it could bring other weights than a model was trained on.
    """
    verbosity, prompt_timeout = hub_log.get_verbosity(), dynamic_module_utils.TIME_OUT_REMOTE_CODE
    hub_log.set_verbosity_error()  # it would list DETR's unused keys; missing ones are an error
    # open_clip passes no trust_remote_code. With this, transformers raises and does not prompt.
    dynamic_module_utils.TIME_OUT_REMOTE_CODE = 0
    try:
        if not (Path(name).is_dir() or constants.HF_HUB_OFFLINE):
            with suppress(*_FAILURES), _offline():
                return load()
            say(f"Downloading {name} from Hugging Face. That is done once.")
        return load()
    except _FAILURES as error:
        message = _how_to_get(name, setting, error)
        if revision:
            key = setting.replace("NAME", "REVISION")
            message += (
                f"\nIt needs the revision {revision}. For one with the same weights, set {key}."
            )
        raise UserError(message) from error
    finally:
        hub_log.set_verbosity(verbosity)
        dynamic_module_utils.TIME_OUT_REMOTE_CODE = prompt_timeout


@contextmanager
def _offline() -> Iterator[None]:
    """open_clip has no ``local_files_only``, and logs an error where the cache lacks a file."""
    muted, bars = logging.root.manager.disable, hub_log.is_progress_bar_enabled()
    constants.HF_HUB_OFFLINE = True
    logging.disable(logging.ERROR)
    if bars:
        hub_log.disable_progress_bar()
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = False
        logging.disable(muted)
        if bars:
            hub_log.enable_progress_bar()


def resolve_commit(repository: str, revision: str) -> str:
    """Return the commit to load every file from: that of ``revision``, or of the main branch."""
    if revision and not constants.HF_HUB_OFFLINE:
        return str(model_info(repository, revision=revision).sha)  # which raises if it is gone
    return resolve_revision(repository, revision=revision or None).resolved


def load_pretrained(
    auto_class: Any, name: str, setting: str, kinds: Collection[str] = (), revision: str = ""
) -> tuple[Any, Path]:
    """Load a model through transformers, and return it with the directory of its files.

    Args:
        kinds: the model types that are accepted; by default any.
        revision: a commit of the hub repository ``name``; by default its main branch.
    """

    def load() -> tuple[Any, Any, Path]:
        directory, commit = Path(name), None
        if not directory.is_dir():
            commit = resolve_commit(name, revision)
            directory = Path(hf_hub_download(name, "config.json", revision=commit)).parent
        options = {"revision": commit, "trust_remote_code": False}
        config = AutoConfig.from_pretrained(name, **options)
        if kinds and config.model_type not in kinds:
            raise UserError(
                f"{name} is a {config.model_type} model. {setting} takes: {', '.join(kinds)}."
            )
        check_no_custom_code(directory / "config.json")
        model, report = auto_class.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True, **options
        )
        return model, report, directory

    model, report, directory = fetch(load, name, setting, revision)
    if report["missing_keys"]:  # transformers has filled them with random numbers
        raise UserError(f"{name}: its weights lack {min(report['missing_keys'])}.")
    return model, directory


def check_no_custom_code(config_file: Path) -> None:
    """Refuse a config that permits its own code, or names a kernel repository on the hub."""
    config = json.dumps(read_json(config_file))  # which also undoes any escaping
    if match := _CUSTOM_CODE.search(config):
        raise UserError(
            f"{config_file}: sets {match[1] or match[2]}, and custom code is never run."
        )


def _how_to_get(name: str, setting: str, error: Exception) -> str:
    if "custom code" in str(error) or "trust_remote_code" in str(error):
        return f"{name}: needs its own Python code, and custom code is never run. Check {setting}."
    if "gated" in str(error):
        instead = f"\nTo use DINOv2, which is not gated, add: {setting} facebook/dinov2-small"
        return (
            f"Cannot download {name}. Its weights are gated: accept the licence at "
            f"https://huggingface.co/{name}, then run `hf auth login`."
        ) + (instead if "dinov3" in name else "")
    return (
        f"Cannot load the model {name}: {first_line(error)}\nIts first use needs a connection. "
        f"Otherwise check {setting}, which may also name a folder that holds it."
    )
