"""Recovering a file's original name from the one in a Label Studio export."""

import re
from urllib.parse import unquote

# A local-storage URL has the path in its query. An upload is stored under its project's id.
_URL_PREFIX = re.compile(r".*\?d=|(?:.*/)?(?:upload|images)/\d+/(?=[^/]*$)")
# Uploading prepends "1a2b3c4d-", and exporting "1a2b3c4d__". A date has the same form.
_HASH_PREFIX = re.compile(r"(?:(?!(?:19|20)\d\d[01]\d[0-3]\d)[\da-f]{8}(?:-|__))*")


def decode_exported_name(name: str) -> str:
    """Return the path in ``name`` without percent-encoding, a URL's prefix or hash prefixes."""
    name = unquote(name).replace("\\", "/")
    if prefix := _URL_PREFIX.match(name):
        name = name[prefix.end() :]
    return "/".join(_HASH_PREFIX.sub("", part, count=1) for part in name.split("/"))


def sanitize_name(name: str) -> str:
    """Return ``name`` as an upload is stored: ``IMG 1 (2).jpg`` becomes ``IMG_1_2.jpg``."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))
