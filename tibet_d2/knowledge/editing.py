"""Adding to a species file without touching what its owner has written, comments included."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ..files import atomic_path, read_text
from .species import FORMAT_VERSION, Species, to_entry


def append_species(path: Path, species: Species) -> None:
    """``path`` is a valid species file that lacks this entry, or does not exist yet."""
    editor = YAML()
    editor.preserve_quotes, editor.width = True, 4096
    editor.indent(mapping=2, sequence=4, offset=2)
    empty = {"format_version": FORMAT_VERSION, "species": []}
    content: Any = editor.load(read_text(path)) if path.exists() else empty
    content["species"].append(to_entry(species))
    with atomic_path(path) as partial:
        editor.dump(content, partial)
