"""Measures one of a script's comparisons against the error that rounding accounts for."""

from __future__ import annotations

import numpy as np
import torch

from ...oracle import rounding
from ...oracle.conditioning import conditioning
from ...oracle.pairs import Pair
from ...oracle.tape import history, traits
from ...util.files import digest
from ...util.numerics import Array, Tolerance, distance, for_a_glance, for_conditioning, magnitude
from .runs import Judged

_UNMEASURED = 8  # times the rounding of the types, where nothing is known of the reference's conditioning


def measure(pair: Pair, lines: tuple[int, ...], of_types: float, with_ops: bool) -> Judged:
    """`of_types` is the relative error that the caller's own types account for."""
    comparison = pair.comparison()
    actual, expected, dtype = comparison.actual, comparison.expected, pair.actual.dtype
    origin = pair.actual.version.origin
    if not dtype.is_floating_point:  # such integers may be rounded floats
        share, behind, tiny = 0.0, max(of_types, origin.rounding if origin else 0.0), 0.0
    else:
        share = behind = comparison.rounding
        tiny = torch.finfo(dtype).tiny * torch.finfo(dtype).eps * 4
    tiny = tiny if expected.any() else 8 * share  # zeros say nothing of the size of what was rounded, so take 1
    error = distance(actual, expected, nan=np.inf)
    typed = min(share, of_types)
    noise, lost, measured = np.zeros(()), np.zeros(()), True
    usable = comparison.equal_nan or not (np.isnan(expected) | (expected == np.inf)).any()
    if (error > for_conditioning(expected, typed, 0, 0, tiny).atol).any() and usable:
        found = None if pair.expected.version.writer else conditioning(pair.expected, behind / 4)
        if found is None:
            share, typed, measured = _UNMEASURED * share, _UNMEASURED * typed, False
        else:
            exact, noise = (np.broadcast_to(each, error.shape) for each in (found.exact, found.noise))
            lost, usable = distance(expected, exact, nan=np.inf), not found.undefined
            error = np.minimum(error, distance(actual, exact, nan=np.inf))
            measured = pair.expected.version.origin is None
        if origin and origin.distance and (own := conditioning(pair.actual, behind / 4)):  # torch ops may cancel
            noise = noise + own.noise
    allowed = for_conditioning(expected, share, noise, lost, tiny).atol
    by_types = for_conditioning(expected, typed, noise * (typed / share if share else 1), lost, tiny).atol
    theirs = pair.expected.version.origin
    behind_it = history(pair.expected.version) if with_ops else ()
    return Judged(
        lines,
        origin.nearest.kernel if origin else "",
        float(error.max(initial=0)),
        _excess(error, allowed),
        _excess(error, by_types),
        bool(((error > allowed) & (error > for_a_glance(expected).atol)).any()),
        bool((~np.isfinite(actual) & np.isfinite(expected)).any() or (np.isnan(actual) & ~np.isnan(expected)).any()),
        bool(usable),
        measured,
        _sound(error, expected, allowed if (error > allowed).any() else by_types, typed),
        digest(expected.tobytes()),
        frozenset(traits(version.step.func).name for version in behind_it if version.step),
        dtype.is_floating_point,
        bool(origin and theirs and origin.kernels == theirs.kernels and theirs.distance == origin.distance),
    )


def of_types(types: set[torch.dtype], tf32: bool) -> float:
    """Gives the relative error of a right kernel that takes and gives these types."""
    step = max(map(rounding.epsilon, types | {torch.float32}))
    return rounding.of_result(step, max(rounding.of_types(types), rounding.TF32 * tf32))


def passes_zeros(pair: Pair) -> bool:
    """Whether the script's tolerance would let a result of zeros through."""
    comparison = pair.comparison()
    expected, stated = comparison.expected, comparison.tolerance
    return bool(stated and expected.any() and not Tolerance(*stated).rejects(np.zeros_like(expected), expected).any())


def _excess(error: Array, allowed: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.where((error > 0) & np.isfinite(allowed), error / allowed, 0).max(initial=0))


def _sound(error: Array, expected: Array, allowed: Array, share: float) -> tuple[float, float]:
    """Gives one rtol and one atol for all elements. If some are beyond what is `allowed`, the worst stays rejected."""
    rtol = 8 * share
    beyond, room = (np.asarray(each - rtol * magnitude(expected)) for each in (error, allowed))
    atol = float(room[np.isfinite(room)].max(initial=0))
    if (wrong := error > allowed).any():
        atol = min(atol, max(float(beyond[wrong].max()), 0) / 2)
    return float(f"{rtol:.1e}"), float(f"{atol:.1e}")
