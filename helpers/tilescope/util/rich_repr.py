"""Lets data display itself without importing what draws it. `render` registers a function for each type."""

from __future__ import annotations

import functools


@functools.singledispatch
def as_text(value: object) -> str:
    return repr(value)


@functools.singledispatch
def as_html(value: object) -> str | None:
    return None  # Jupyter then falls back to the text


class Shown:
    """A base class for data that has a text and an HTML form."""

    def __str__(self) -> str:
        return as_text(self)

    def _repr_html_(self) -> str | None:
        return as_html(self)
