"""Pydantic types for storing file names in JSON. A name that is not valid UTF-8 is stored as a file:// URL."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote_to_bytes

from pydantic import PlainSerializer, PlainValidator

_SCHEME = "file://"


def _to_json_text(name: str | Path) -> str:
    try:
        return str(name).encode().decode()
    except UnicodeEncodeError:
        return _SCHEME + quote(os.fsencode(name))


def _from_json_text(value: object) -> str:
    if not isinstance(value, str | Path):
        raise ValueError("is not text")
    text = str(value)
    return os.fsdecode(unquote_to_bytes(text.removeprefix(_SCHEME))) if text.startswith(_SCHEME) else text


_AS_TEXT = PlainSerializer(_to_json_text, when_used="json")

StoredName = Annotated[str, PlainValidator(_from_json_text), _AS_TEXT]
StoredPath = Annotated[Path, PlainValidator(lambda value: Path(_from_json_text(value))), _AS_TEXT]
