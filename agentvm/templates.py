"""Rendering Jinja templates. An undefined variable raises an error, instead of rendering as an empty string."""

from functools import cache
from pathlib import Path

import jinja2


def render(path: Path, **values: object) -> str:
    return _environment(path.parent).get_template(path.name).render(values)


@cache
def _environment(directory: Path) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(directory),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        lstrip_blocks=True,
        trim_blocks=True,
    )
