"""Defines the results of a launch, together with where they were computed."""

from __future__ import annotations

import dataclasses
import html
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..util.errors import TilescopeError
from ..util.numerics import Array, distance
from .elements import Elements, Origin

ON_CPU = "computed now on the CPU"
MISSING = "no GPU recording fits these parameters"


@dataclass(frozen=True)
class Measured:
    """Holds an array and its source, which every figure prints. `values` is None if there was nothing to replay."""

    values: Any
    source: str = ON_CPU
    elements: Elements | None = field(default=None, repr=False, compare=False)  # what a live heatmap tells of each

    @classmethod
    def between(cls, actual: Any, expected: Any, source: str = ON_CPU, *, name: str = "") -> Measured:
        """Gives the absolute error of a tensor, for a heatmap that also tells both values of each element."""
        actual, expected = np.array(as_array(actual)), as_array(expected)
        try:
            expected = np.broadcast_to(np.array(expected), actual.shape)
        except ValueError:
            raise TilescopeError(f"cannot compare the shapes {list(actual.shape)} and {list(expected.shape)}") from None
        return cls(distance(actual, expected), source, Elements(name, actual, expected))

    def map(self, function: Callable[[Any], Any]) -> Measured:
        """Applies any function to the values, which then no longer stand for single elements."""
        return Measured(None if self.values is None else function(self.values), self.source)

    def __getitem__(self, index: Any) -> Measured:
        return self._rearranged(lambda values: values[index])

    def reshape(self, *shape: int) -> Measured:
        return self._rearranged(lambda values: values.reshape(shape))

    def max(self, axis: int) -> Measured:
        """Keeps the worst element along an axis."""
        worst = None if self.values is None else np.argmax(self.values, axis, keepdims=True)
        return self._rearranged(lambda values: np.take_along_axis(values, np.asarray(worst), axis).squeeze(axis))

    def _rearranged(self, move: Callable[[Any], Any]) -> Measured:
        elements = self.elements and dataclasses.replace(self.elements, shown=move(self.elements.positions()))
        return dataclasses.replace(self.map(move), elements=elements)


@dataclass(frozen=True)
class Outcome:
    """Holds what a launch stored, on the CPU or on a GPU. It is false for a recording that does not exist."""

    source: str
    arrays: Mapping[str, Array] = field(default_factory=dict, repr=False)
    expected: Mapping[str, Any] = field(default_factory=dict, repr=False)
    origin: Origin | None = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return bool(self.arrays)

    def output(self, name: str, run: int | slice = 0) -> Measured:
        return self._get("output", name, "was not kept; on a GPU, ask for it with keep=")[run]

    def error(self, name: str, run: int | slice = 0) -> Measured:
        """The absolute difference from the launch's expected value."""
        self.max_errors(name)
        output = self.output(name, run)
        if output.values is None or isinstance(run, slice):
            return output.map(lambda values: distance(values, as_array(self.expected[name])))
        error = Measured.between(output.values, self.expected[name], self.source, name=name)
        return dataclasses.replace(
            error, elements=error.elements and dataclasses.replace(error.elements, writers=self.origin)
        )

    def max_errors(self, name: str) -> Measured:
        """The largest error of each run."""
        return self._get("max", name, "has no expected value; give one with Launch.expecting")

    def row_errors(self, name: str) -> Measured:
        """The largest error along the last axis, in the first run."""
        return self._get("rows", name, "has no expected value; give one with Launch.expecting")

    def _get(self, part: str, name: str, otherwise: str) -> Measured:
        if self and f"{part}:{name}" not in self.arrays:
            raise TilescopeError(f"the tensor {name!r} {otherwise}")
        return Measured(self.arrays.get(f"{part}:{name}"), self.source)

    def _repr_html_(self) -> str:
        return f"<p><em>{html.escape(self.source[:1].upper() + self.source[1:])}.</em></p>"


def summarise(runs: Iterable[Mapping[str, Any]], expected: Mapping[str, Any], keep: int) -> dict[str, Array]:
    """An Outcome's arrays. Whole outputs are large, so only the first `keep` runs keep theirs."""
    lists: dict[str, list[Any]] = {}
    right = {name: as_array(tensor) for name, tensor in expected.items()}
    for number, tensors in enumerate(runs):
        for name in right or tensors:
            values = as_array(tensors[name])
            if number < keep:
                lists.setdefault(f"output:{name}", []).append(values.copy())
            if name in right:
                error = np.atleast_1d(distance(values, right[name])).astype(np.float32)
                lists.setdefault(f"max:{name}", []).append(error.max(initial=0))
                lists.setdefault(f"rows:{name}", [error.max(-1, initial=0)])
    return {key: items[0] if key.startswith("rows:") else np.stack(items) for key, items in lists.items()}


def as_array(tensor: Any) -> Array:
    """NumPy has no bfloat16 and no 8-bit floats, so those become float32."""
    if not hasattr(tensor, "detach"):
        return np.asarray(tensor)
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()


def pooled(values: Array, most: int) -> Array:
    """At most `most` cells each way, each the maximum of what it covers, so that one bad element stays visible."""
    for axis, size in enumerate(values.shape):
        values = np.maximum.reduceat(values, np.arange(0, size, -(-size // most)), axis)
    return values
