"""Words a failed comparison as a diagnostic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..machine.dtypes import Array
from ..machine.programs import program_id
from ..model.comparison import Comparison
from ..model.diagnostics import Diagnostic
from ..oracle.blame import Blame, blame, writers_behind
from ..oracle.error_picture import error_picture
from ..oracle.pairs import Pair
from ..oracle.replay import in_float64
from ..util.files import shown
from ..util.numerics import distance

_SAMPLES, _NAMED, _LISTED = 4, 4, 256
EXPLAIN = "`tilescope explain`"  # under pytest, the plugin adds the test's id
_ADVICE = f"{EXPLAIN} runs experiments on the script, to find the line at fault"
_REFERENCE = "compute the reference in a wider type, or allow for its rounding"


def mismatch_diagnostic(pair: Pair) -> Diagnostic:
    comparison = pair.comparison()
    wrong, error = comparison.wrong, comparison.error
    blames = blame(pair.actual, _unbroadcast(wrong, pair.actual.layout[0]))
    first, count = blames[0], int(wrong.sum())
    places = [(comparison.place, ""), *((place, "called from here") for place in comparison.stack[1:2])]
    for entry in blames[:2]:
        verb = "wrote them" if entry.direct else "wrote what they are computed from"
        remark = "this store misses them" if entry.programs == [] else f"this store {verb}"
        places += [(place, remark) for place, _ in entry.stores.most_common(2)]
        places += [(place, f"{entry.writer.kernel} is launched here") for place in entry.writer.stack[:1]]
    diagnostic = Diagnostic(
        "mismatch/comparison", "error", first.writer.kernel, places, _message(comparison, count, error[wrong])
    )
    diagnostic.example, diagnostic.advice, diagnostic.count, diagnostic.symptom = _authors(first), _ADVICE, count, True
    diagnostic.details = {"in_torch": True, "wrong": count, "shape": list(wrong.shape), "dtype": comparison.dtype}
    diagnostic.details |= {
        "tolerance": comparison.tolerance and list(comparison.tolerance),
        "launch": first.writer.number,
    }
    diagnostic.details["samples"] = _samples(comparison, wrong, error)
    if first.programs is not None:
        diagnostic.details["programs"] = [list(program_id(first.writer.grid, n)) for n in first.programs[:_LISTED]]
    for (file, line), _ in first.stores.most_common(1):
        diagnostic.details["store"] = {"file": shown(file), "line": line}
    if first.tile:
        diagnostic.details["tile"] = first.tile
    if errors := _against_float64(pair, wrong):
        diagnostic.details["float64"] = errors
        if errors["actual"] < errors["expected"] / 2:
            diagnostic.message += ", but the kernel is nearer to a float64 result than the reference is"
            diagnostic.advice = (
                f"{_REFERENCE}: at these elements the reference is up to {errors['expected']:.3g} from its own "
                f"float64 result, and the kernel up to {errors['actual']:.3g}"
            )
    if wrong.size > 1:
        diagnostic.picture = error_picture(comparison, first.tile, writers_behind(pair.actual))
    return diagnostic


def _unbroadcast(mask: Array, shape: tuple[int, ...]) -> Array:
    mask = np.asarray(mask.any(tuple(range(mask.ndim - len(shape)))))
    return np.asarray(mask.any(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True))


def _message(comparison: Comparison, count: int, errors: Array) -> str:
    size, nans = comparison.actual.size, int(np.isnan(errors).sum())
    subject = "the result is" if size == 1 else f"{count:,} of {size:,} elements {'is' if count == 1 else 'are'}"
    if nans == count:
        return f"{subject} wrong, with NaN on one side or both"
    amount = f"{'up to ' * (count > 1)}{np.nanmax(errors):.3g}"
    return f"{subject} wrong, by {amount}" + (f", and {nans:,} of them with NaN" if nans else "")


def _authors(entry: Blame) -> str:
    writer, total = entry.writer, math.prod(entry.writer.grid)
    launch = f"launch {writer.number + 1} ({writer.kernel})"
    missed = f"no store wrote {entry.missed:,} of the elements behind them" if entry.missed else ""
    if not entry.programs:
        return f"{missed} in {launch}" if missed else f"they come from {launch}, whose programs were not followed"
    axes = max([1, *(axis + 1 for axis, size in enumerate(writer.grid) if size > 1)])
    ids = [program_id(writer.grid, number)[:axes] for number in entry.programs[:_NAMED]]
    named = ", ".join(str(each if axes > 1 else each[0]) for each in ids) + ", ..." * (len(entry.programs) > _NAMED)
    who = f"{len(entry.programs):,} of the {total:,} programs of {launch}: {named}"
    if len(entry.programs) == total:
        who = f"all {total:,} programs of {launch}" if total > 1 else f"the one program of {launch}"
    return f"they come{'' if entry.direct else ', through torch ops,'} from {who}" + (missed and f"; {missed}")


def _samples(comparison: Comparison, wrong: Array, error: Array) -> list[dict[str, Any]]:
    """The first wrong elements, and the worst."""
    spots = np.flatnonzero(wrong)
    chosen = sorted({*spots[: _SAMPLES - 1].tolist(), int(spots[np.argmax(error.reshape(-1)[spots])])})

    def number(array: Array, spot: int) -> Any:
        value = array.reshape(-1)[spot].item()
        return str(value) if isinstance(value, complex) else value

    return [
        {
            "index": [int(i) for i in np.unravel_index(spot, wrong.shape)],
            "actual": number(comparison.actual, spot),
            "expected": number(comparison.expected, spot),
        }
        for spot in chosen
    ]


def _against_float64(pair: Pair, wrong: Array) -> dict[str, float] | None:
    """Each side's largest error at the wrong elements, against the reference's own ops repeated in float64."""
    comparison = pair.comparison()
    exact = in_float64(pair.expected) if pair.expected.dtype.is_floating_point else None
    if exact is None:
        return None
    truth = np.broadcast_to(exact.numpy(), wrong.shape)[wrong]
    sides = {"actual": comparison.actual, "expected": comparison.expected}
    if not np.isfinite(truth).all():
        return None
    return {name: float(distance(side[wrong], truth, nan=math.inf).max()) for name, side in sides.items()}
