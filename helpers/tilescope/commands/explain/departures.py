"""Finds the first kernel of a compiled model whose output departs from eager, and the model's line behind it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...mockgpu.inductor.graphs import WATCHERS, Graph, is_generated, line_of, outputs_of
from ...model.launch import Launch
from ...model.source import Place
from ...oracle import rounding
from ...session.plugins import Plugin
from ...toolchain.compiler import Compiled
from ...util.numerics import Array, Tolerance, distance, for_result
from ...util.tensors import unobserved
from .constants import Threshold
from .eager import values_of
from .results import amount


@dataclass
class Departure:
    """Says where a compiled model first differs from eager."""

    sentence: str
    lines: list[tuple[Place, str]]  # of the model, the likeliest first, each with its evidence


class Departures(Plugin):
    """Holds each generated kernel's outputs against the graph's own ops, run one by one on the same inputs."""

    def __init__(self, tolerance: tuple[float, float] | None) -> None:
        """Where no kernel is off by more than rounding, the first that is beyond the script's `tolerance` is named."""
        self._tolerance, self._launches = tolerance, 0
        self._graph: Graph | None = None
        self._clear: Departure | None = None
        self._slight: Departure | None = None

    def first(self) -> Departure | None:
        return self._clear or self._slight

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        WATCHERS.append(self._starting)
        try:
            yield
        finally:
            WATCHERS.remove(self._starting)

    def _starting(self, graph: Graph, inputs: list[Any]) -> None:
        if self._clear is None:
            with unobserved():
                self._graph = graph
                self._inputs = [each.detach().clone() if isinstance(each, torch.Tensor) else each for each in inputs]
                self._eager = values_of(graph.lowered, self._inputs) | values_of(graph.plain, self._inputs)

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        self._launches += 1
        if raised or self._clear or self._graph is None or not is_generated(launch):
            return
        for node, tensor in outputs_of(launch, self._graph).items():
            eager = self._eager.get(node)
            if self._clear or not isinstance(eager, torch.Tensor) or eager.numel() != tensor.numel():
                continue
            actual, expected = _flat(tensor), _flat(eager)
            error = distance(actual, expected, nan=np.inf)
            usual = for_result(expected, rounding.of_result(rounding.epsilon(eager.dtype), 0.0))
            if (wrong := error > usual.allowed(expected)).any():
                self._clear = self._departure(launch, node, actual, wrong, "")
            elif not self._slight and (wrong := error > Tolerance(*self._tolerance or ()).allowed(expected)).any():
                self._slight = self._departure(launch, node, actual, wrong, ", which rounding can account for")

    def _departure(self, launch: Launch, node: str, actual: Array, wrong: Array, remark: str) -> Departure:
        assert self._graph is not None
        graph, fused = self._graph, self._graph.fused.get(launch.name, set()) | {node}
        error = amount(float(distance(actual, _flat(self._eager[node]))[wrong].max()))
        sentence = (
            f"The first generated kernel whose output departs from eager is {launch.name}, in launch {self._launches}: "
            f"{int(wrong.sum()):,} of its {wrong.size:,} elements differ, by up to {error}{remark}"
        )
        module = graph.plain if any(each.name == node for each in graph.plain.graph.nodes) else graph.lowered
        behind = _behind(module, node, fused)
        causes = [
            *self._roundings(module, behind, actual, wrong),
            *(
                (each, "draws other random numbers here than eager does")
                for each in behind
                if "rand" in str(each.target)
            ),
        ]
        causes = causes or [(each, f"computes this line's {_name(each)}") for each in reversed(behind)]
        return Departure(sentence, [(at, f"{launch.name} {words}") for each, words in causes if (at := line_of(each))])

    def _roundings(self, module: Any, behind: list[Any], actual: Array, wrong: Array) -> Iterator[tuple[Any, str]]:
        """A fused kernel keeps float32 between its ops. If that is the difference, finds the rounding that it skips."""
        inner = {each.name for each in behind[:-1]}

        def error(unrounded: set[str]) -> float:
            value = values_of(module, self._inputs, unrounded).get(behind[-1].name)
            return (
                np.inf if value is None else float(np.minimum(distance(actual, _flat(value), 1e30), 1e30)[wrong].mean())
            )

        if (before := error(set())) * Threshold.CLEAR > error(inner):
            narrow = [each for each in behind[:-1] if rounding.epsilon(_dtype(each)) > rounding.epsilon(torch.float32)]
            shares = {each: error(inner - {each.name}) / before for each in narrow}
            for each in sorted(narrow, key=lambda each: -round(shares[each], 1)):
                if shares[each] > Threshold.CLEAR:
                    words = (
                        f"keeps this line's {_name(each)} in float32, where eager rounds it to "
                        f"{str(_dtype(each)).removeprefix('torch.')}, and that rounding accounts for the difference. "
                        "Inductor's option `emulate_precision_casts` rounds as eager does"
                    )
                    yield each, words


def _behind(module: Any, name: str, fused: set[str]) -> list[Any]:
    """Lists the kernel's nodes that one of them depends on, in order, with that one last."""
    wanted, found = {name}, []
    for node in reversed(module.graph.nodes):
        if node.name in wanted:
            wanted |= {each.name for each in node.all_input_nodes}
            found += [node] * (node.name in fused)
    return found[::-1]


def _flat(tensor: torch.Tensor) -> Array:
    return np.asarray(tensor.detach().to(torch.float64).numpy()).reshape(-1)


def _dtype(node: Any) -> Any:
    return getattr(node.meta.get("val"), "dtype", torch.float32)


def _name(node: Any) -> str:
    """Names the op that the model called, which may have been decomposed since."""
    name = str(getattr(node.meta.get("original_aten") or node.target, "__name__", node.name)).partition(".")[0]
    return "cast" if name in ("_to_copy", "convert_element_type") else f"`{name}`"
