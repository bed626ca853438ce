"""From a species' name, and captions of its photos, to a description."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import Tensor

from ..encoders import ClipEncoder
from ..errors import UserError
from .species import Species, one_line

QUESTIONS = {
    "appearance": "In one sentence, describe the colour, markings and body shape of the {}.",
    "habitat": "In one sentence, describe the landscape in which the {} lives.",
}
FROM_CAPTIONS = {
    "appearance": "In one sentence, say what the {} looks like in these captions.",
    "habitat": "In one sentence, say what surrounds the {} in these captions.",
}
CAPTION = "Describe this {} and its surroundings."
RETRY_SUFFIXES = "", " Answer with that sentence alone.", " Begin with: The {}"
_ACKNOWLEDGMENT = re.compile(
    r"(?:(?:sure(?: thing)?|certainly|of course|ok(?:ay)?|absolutely|yes|no(?: problem)?|alright"
    r"|hello|hi|got it|gladly|understood|(?:great|good) question|thanks|thank you)"
    r"(?:[\s,.!]*$|[,.!:]+\s*))+",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(r"(?:here|below)(?: is| are|'s)\b[^:]*:\s*", re.IGNORECASE)
# The model speaks of itself or to the user, or it asks or exclaims, or it announces what follows.
_NOT_A_DESCRIPTION = re.compile(
    r"(?:I|as an? (?:AI|language)|sorry|unfortunately|please|let me|let's|here(?: is| are|'s| you)"
    r"|(?:happy|glad) to|my apolog\w+|n/a|none|null|unknown)\b.*|.*[?:!]|.*\b(?:question|you)\b.*|"
    r"[\W\d_]*",
    re.IGNORECASE,
)


def compose(name: str, ask: Callable[[str], str], captions: Sequence[str]) -> Species:
    """The model's own knowledge, and the captions reduced to appearance and environment."""
    animal, texts = name.replace("_", " "), {}
    quoted = "".join(f"Caption: {one_line(caption)}\n" for caption in captions)
    for field in QUESTIONS:
        questions = [QUESTIONS[field].format(animal)]
        questions += [f"{quoted}\n{FROM_CAPTIONS[field].format(animal)}"] if captions else []
        texts[field] = tuple(dict.fromkeys(_ask_for_description(ask, q, name) for q in questions))
    return Species(name, appearance=texts["appearance"], habitat=texts["habitat"])


def _ask_for_description(ask: Callable[[str], str], question: str, name: str) -> str:
    """Reword the question for each retry, since a greedy decoder would repeat its reply."""
    for suffix in RETRY_SUFFIXES:
        reply = ask(question + suffix.format(name.replace("_", " ")))
        if description := extract_description(reply):
            return description
    raise UserError(
        f"The language model gave no description of {name}, only {one_line(reply)[:60]!r}. Give "
        "another --llm, or write that entry yourself."
    )


def extract_description(reply: str) -> str:
    """Return the first sentence that describes anything, or "". CLIP reads only 77 tokens."""
    reply = reply.rpartition("</think>")[2].partition("<think>")[0].replace("*", "")
    reply = re.sub(r"(?m)^\s*(?:#.*|[-•]|\d+\.\s)", "", reply.replace("\u2019", "'"))
    for sentence in re.split(r"(?<=[a-z)][.!?])\s", one_line(reply)):
        for prefix in (_ACKNOWLEDGMENT, _LEAD_IN):
            if match := prefix.match(sentence):
                sentence = sentence[match.end() :]
        if not _NOT_A_DESCRIPTION.fullmatch(sentence):
            return sentence.strip('". ')
    return ""


def drop_misleading(species: Species, own: int, looks: Tensor, clip: ClipEncoder) -> Species:
    """Without the descriptions that CLIP finds closer to another species' photos.

    ``looks`` holds a unit vector for the photos of each species, and row ``own`` is this one's.
    """

    # With the species' name in it, CLIP would take any sentence for a good one.
    names = sorted((re.escape(x.replace("_", " ")) for x in species.names), key=len, reverse=True)
    own_name = re.compile(rf"\b({'|'.join(names)})(e?s)?\b", re.IGNORECASE)

    def fits(text: str) -> bool:
        return int((looks @ clip.embed_text([own_name.sub("animal", text)])[0]).argmax()) == own

    def kept(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(filter(fits, texts))

    return replace(species, appearance=kept(species.appearance), habitat=kept(species.habitat))
