"""Species descriptions, their prompts, and the file that holds them."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError
from ..files import check_format, read_yaml, write_text

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("species.yaml")
_LISTS = ("other_names", "appearance", "habitat")
_SHIPPED_AUTHOR = "a language model"
# Names of shipped entries that are also the common name of another species or a domestic breed.
_AMBIGUOUS_NAMES = {"golden monkey", "himalayan rabbit", "lynx", "porcupine", "wild pig", "yak"}


@dataclass(frozen=True)
class Species:
    name: str
    scientific_name: str = ""
    other_names: tuple[str, ...] = ()
    appearance: tuple[str, ...] = ()
    habitat: tuple[str, ...] = ()
    written_by: str = ""

    @property
    def names(self) -> list[str]:
        return [name for name in (self.name, *self.other_names, self.scientific_name) if name]

    @property
    def prompts(self) -> list[str]:
        """Stored models rebuild their text bank from these, so the wording must not change."""
        photos = [f"a photo of a {name.replace('_', ' ')}" for name in self.names]
        return photos + [f"{photos[0]}, {text}" for text in self.appearance + self.habitat]


def one_line(text: object) -> str:
    """With plain single spaces, whatever was pasted or typed between the words."""
    return "" if text is None else " ".join(str(text).split())


def name_key(name: str) -> str:
    """What two spellings of a name share: ``Snow_Leopard`` is ``snow leopard``."""
    return one_line(unicodedata.normalize("NFC", name).replace("_", " ").casefold())


def distinct(names: Iterable[str]) -> list[str]:
    """Each species once, as it was first spelled."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(name_key(name), name)
    return list(first.values())


def describe(names: Sequence[str], file: str) -> list[Species]:
    """The named species, each with its entry in ``file``, or else the one that we ship, if any."""
    known = _shipped() | (by_name(read_species(Path(file))) if file else {})
    return [_renamed(known.get(name_key(name), Species(name)), name) for name in names]


def by_name(species: Sequence[Species]) -> dict[str, Species]:
    """Each entry under the key of each of its names. An entry's own name wins over an alias."""
    aliases = {name_key(name): s for s in species for name in s.names}
    return aliases | {name_key(s.name): s for s in species}


@cache
def _shipped() -> dict[str, Species]:
    return by_name(read_species(SHIPPED))


def _renamed(species: Species, name: str) -> Species:
    others = (n for n in (species.name, *species.other_names) if name_key(n) != name_key(name))
    renamed = replace(species, name=name, other_names=tuple(others))
    is_shipped_copy = species.written_by == _SHIPPED_AUTHOR
    if not (is_shipped_copy and is_ambiguous_match(renamed)):
        return renamed
    if renamed.scientific_name in renamed.other_names:  # the user has filled it in again
        return renamed
    # As the last of other_names it gives the same prompts, and no export reads it.
    other_names = *renamed.other_names, renamed.scientific_name
    return replace(renamed, other_names=other_names, scientific_name="")


def is_ambiguous_match(species: Species) -> bool:
    """Whether ``scientific_name`` is the shipped one for a ``name`` that fits other species too."""
    key = name_key(species.name)
    return key in _AMBIGUOUS_NAMES and species.scientific_name == _shipped()[key].scientific_name


def split_names(text: str) -> list[str]:
    """Names as people type them in one line, each once."""
    for separator in ";\n\N{FULLWIDTH COMMA}\N{IDEOGRAPHIC COMMA}":
        text = text.replace(separator, ",")
    return distinct(one_line(name) for name in text.split(",") if name_key(name))


def read_species(path: Path) -> list[Species]:
    content = read_yaml(path)
    if not isinstance(content, dict) or not isinstance(content.get("species"), list):
        raise UserError(f"{path}: needs a list under `species:`, with a `name` for each entry.")
    check_format(path, content.get("format_version", 1), FORMAT_VERSION)
    species: dict[str, Species] = {}
    for number, entry in enumerate(content["species"], 1):
        try:
            found = Species(**{key: _value(key, value) for key, value in entry.items()})
            if not found.name:
                raise TypeError
        except (AttributeError, TypeError) as error:
            raise UserError(
                f"{path}: entry {number} needs a name, and may hold only text under: "
                f"{', '.join(field.name for field in fields(Species))}. Put quotes around any "
                "text that has a colon."
            ) from error
        if species.setdefault(name_key(found.name), found) is not found:
            raise UserError(f"{path}: {found.name} has two entries. Keep one.")
    return list(species.values())


def _value(key: str, value: Any) -> Any:
    if key not in _LISTS:
        return one_line(value.strip())
    if key == "other_names" and isinstance(value, str):
        return tuple(split_names(value))
    texts = value if isinstance(value, list) else [value]
    return tuple(one_line(text) for text in texts if text.strip())


def to_entry(species: Species) -> dict[str, Any]:
    return {key: list(x) if key in _LISTS else x for key, x in asdict(species).items()}


def write_species(path: Path, species: Sequence[Species]) -> None:
    content = {"format_version": FORMAT_VERSION, "species": list(map(to_entry, species))}
    write_text(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))
