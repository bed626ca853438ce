"""A network that runs in ONNX Runtime, and the metadata that its file carries."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors
from PIL import Image

from ..errors import UserError, first_line
from ..files import check_format, open_regular_file
from ..knowledge.species import Species, is_ambiguous_match
from ..processes import count_threads
from .network import About, records

FORMAT_VERSION = 1
INPUT, OUTPUTS = "image", ["boxes", "scores", "classes", "species_scores"]
# An exported graph computes the last of these without declaring it, since programs unpack three
# outputs. Protobuf merges concatenated messages, so appending this ModelProto declares it.
_SPECIES_SCORES_OUTPUT = b":\x12b\x10\n\x0especies_scores"
_UNREADABLE = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.InvalidProtobuf,
    errors.NoSuchFile,
    errors.NotImplemented,
    errors.RuntimeException,
    UnicodeDecodeError,
)


def metadata(about: About) -> dict[str, str]:
    values = {
        "format_version": FORMAT_VERSION,
        "species": [x.name for x in about.species],
        "scientific_names": [x.scientific_name for x in about.species],
        "min_score": about.min_score,
        "size": about.size,
        "keep_aspect": about.keep_aspect,
        "digest": about.digest,
    }
    return {f"tibet_d2.{key}": json.dumps(value) for key, value in values.items()}


def session_options() -> onnxruntime.SessionOptions:
    """By itself it would take every core of the machine, also those of other people's jobs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count_threads()
    options.log_severity_level = 3
    return options


class OnnxNetwork:
    """``graph`` is a file or its content. ``source`` names it in messages."""

    def __init__(self, graph: Path | bytes, source: object = "The compiled model") -> None:
        try:
            self.session = onnxruntime.InferenceSession(
                graph, session_options(), providers=["CPUExecutionProvider"]
            )
        except _UNREADABLE as error:
            raise UserError(f"{source}: cannot be read as ONNX: {first_line(error)}") from error
        stored = {
            key.removeprefix("tibet_d2."): json.loads(value)
            for key, value in self.session.get_modelmeta().custom_metadata_map.items()
            if key.startswith("tibet_d2.")
        }
        if "format_version" not in stored:
            raise UserError(f"{source}: was not written by `tibet-d2 export`.")
        check_format(source, stored["format_version"], FORMAT_VERSION)
        self._outputs = [x.name for x in self.session.get_outputs()]
        species = list(map(Species, stored["species"], stored["scientific_names"]))
        if self._outputs != OUTPUTS:  # exported before 0.5.0, which also guessed scientific names
            species = [Species(x.name) if is_ambiguous_match(x) else x for x in species]
        rest = (stored[key] for key in ("min_score", "size", "keep_aspect", "digest"))
        self.about = About(species, [], *rest)

    @classmethod
    def load_exported(cls, file: Path) -> "OnnxNetwork":
        """Open a file that ``tibet-d2 export`` wrote."""
        with open_regular_file(file, 2**31) as opened:
            content = opened.read()
        if OUTPUTS[-1].encode() in content:
            content += _SPECIES_SCORES_OUTPUT
        return cls(content, file)

    def prepare(self, image: Image.Image) -> np.ndarray:
        return np.asarray(image)

    def __call__(self, prepared: np.ndarray) -> np.ndarray:
        boxes, scores, classes, *optional = self.session.run(self._outputs, {INPUT: prepared})
        species_scores = optional[0] if optional else 1.0
        return records(boxes / (prepared.shape[1::-1] * 2), scores, classes, species_scores)
