"""Finds results that depend on how often the autotuner timed a kernel, or on which config won.

It compares whole runs, so it is no listener of one launch, and is not in the registry.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..differential.effects import Effects, Written
from ..machine import dtypes
from ..machine.dtypes import Array
from ..model.diagnostics import Diagnostic
from ..model.launch import Launch
from ..util.numerics import Tolerance, between_configs, between_repeats

_FOLD = 8  # inputs for each output, from which the outputs may be the partial results of a reduction


def repeating(launch: Launch, config: str, once: Effects, after_timing: Effects) -> Iterator[Diagnostic]:
    """Reports the tensors that end up otherwise if a timed run, with all its hooks, has gone before."""
    for clean, repeated in _pairs(once, after_timing):
        indices = np.union1d(clean.indices, repeated.indices)
        right, wrong = clean.at(indices), repeated.at(indices)
        epsilon = dtypes.epsilon(clean.element) if right.dtype.kind == "f" else 0
        differing = between_repeats(epsilon).rejects(wrong, right)
        if differing.any():
            name, first = clean.view.name, int(differing.argmax())
            message = f"the autotuner times this kernel on {name} itself, and every run changes it further"
            diagnostic = _diagnostic(
                "autotune/repeated", launch, repeated, "error", message, indices[first], differing, config=config
            )
            diagnostic.example += (
                f" is {right[first]:.6g} after one run, and {wrong[first]:.6g} after two, with {config}"
            )
            diagnostic.advice = f'add restore_value=["{name}"] to @triton.autotune'
            if not clean.in_memory(clean.indices).any():
                diagnostic.advice += f', or reset_to_zero=["{name}"] if it always starts as zeros'
            yield diagnostic


def disagreeing(launch: Launch, configs: tuple[str, str], winner: Effects, rival: Effects) -> Iterator[Diagnostic]:
    """Reports the tensors in which two configs leave different answers."""
    if "tt.mulhiui" in winner.ops:  # Philox: which random number an element gets may well depend on the block
        return
    for ours, theirs in _pairs(winner, rival):
        indices = np.union1d(ours.indices, theirs.indices)
        first, second = ours.at(indices), theirs.at(indices)
        shared = ours.lanes[indices] & theirs.lanes[indices]
        tolerance = _tolerance(first, winner, rival)
        differing, slack = tolerance.rejects(second, first), tolerance.allowed(first)
        if not differing.any() or _is_workspace(ours, winner):
            continue
        if not shared.all():
            extra = np.where(ours.lanes[indices], first, second)[~shared]
            if differing[shared].any() or len(np.unique(extra)) == 1:
                continue  # a slot for each block, or padding up to the block: the layout is the config's own
        name, at = ours.view.name, int(differing.argmax())
        severity, message = "error", f"two autotune configs leave different values in {name}"
        advice = "any config may win on a GPU: make the kernel and its grid right for both, or prune one"
        if shared.all() and first.size > 1 and _same_total(first, second, slack):
            if (
                winner.loads >= _FOLD * first.size
                and Tolerance(atol=slack).rejects(np.sort(first), np.sort(second)).any()
            ):
                continue  # partial sums
            severity, message = "warning", f"{message}, with the same total"
            advice = "this is harmless if their order is free"
        elif shared.all() and first.size > 1 and _are_partial_extremes(first, second, winner):
            continue
        diagnostic = _diagnostic(
            "autotune/configs-differ", launch, theirs, severity, message, indices[at], differing, configs=list(configs)
        )
        diagnostic.example += f" is {first[at]:.6g} with {configs[0]}, and {second[at]:.6g} with {configs[1]}"
        diagnostic.advice = advice
        yield diagnostic


def _pairs(one: Effects, other: Effects) -> list[tuple[Written, Written]]:
    return [(written, other.written[key]) for key, written in one.written.items() if key in other.written]


def _is_workspace(written: Written, effects: Effects) -> bool:
    """The kernel reads back what it put there, on the way to a result elsewhere."""
    return written.read_back and any(not other.read_back for other in effects.written.values())


def _tolerance(values: Array, *runs: Effects) -> Tolerance:
    """Says how far two right answers may lie apart, from the types that the kernel computes in."""
    ops, elements = set().union(*(run.ops for run in runs)), set().union(*(run.elements for run in runs))
    if values.dtype.kind != "f":
        return Tolerance(atol=1 if ops & {"arith.fptosi", "arith.fptoui"} else 0)
    floats = {element for element in elements if element in dtypes.NARROW or element in ("f32", "f64")}
    if "tt.dot" in ops and floats != {"f64"}:
        floats.add("f16")  # as precise as tf32
    epsilon = max(map(dtypes.epsilon, floats), default=0.0)
    return between_configs(epsilon, values, runs[0].largest_load, runs[0].loads)


def _same_total(one: Array, other: Array, slack: Array) -> bool:
    with np.errstate(all="ignore"):
        gaps = one.astype(np.float64) - other
        return bool(abs(gaps.sum()) <= min(np.sqrt(np.square(slack).sum()), np.abs(gaps).max() / 8))


def _are_partial_extremes(one: Array, other: Array, run: Effects) -> bool:
    """Whether each may be the maximum, or the minimum, of a share of the inputs that depends on the config."""
    extremes = [extreme for name, extreme in (("arith.max", np.max), ("arith.min", np.min)) if name in str(run.ops)]
    return run.loads >= _FOLD * one.size and any(extreme(one) == extreme(other) for extreme in extremes)


def _diagnostic(
    rule: str,
    launch: Launch,
    written: Written,
    severity: str,
    message: str,
    index: int,
    differing: Array,
    **details: Any,
) -> Diagnostic:
    view, code = written.view, launch.kernel.fn.__code__
    position = [int(i) for i in view.coordinates(int(index) * dtypes.itemsize(written.element) // view.itemsize)]
    places = [(written.place, ""), ((code.co_filename, code.co_firstlineno), "tuned here")]
    diagnostic = Diagnostic(
        rule, severity, launch.name, places, message, f"{view.name}{position}", count=int(differing.sum())
    )
    diagnostic.details = {"tensor": view.name, "index": position, **details}
    return diagnostic
