"""Each compiled loop and its twin in NumPy give the same bits."""

import numpy as np
import pytest

from tilescope.checks.race import lanes
from tilescope.differential import behaviours
from tilescope.machine import access, arithmetic, dtypes, wide_loops
from tilescope.sanitizer.races import conflicts


def agree(loop, *arguments, arrays=True):
    """Gives the common result. Each side gets its own copies of the arrays."""
    sides = []
    for function in (loop.twin, loop.compiled):
        given = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
        with np.errstate(all="ignore"):
            result = function(*given)
        sides.append((result, [each.tobytes() for each in given if isinstance(each, np.ndarray)]))
    assert sides[0][0] == sides[1][0]
    assert not (arrays(sides[0][0]) if callable(arrays) else arrays) or sides[0][1] == sides[1][1]
    return sides[0][0]


def tiles(count=300):
    """Yields addresses and masks in each form that `Access` makes: an axis of length 1 stands for all of it."""
    random = np.random.default_rng(0)
    for _ in range(count):
        shape = programs, height, width = random.integers(1, 5), random.integers(1, 4), random.choice([1, 3, 16])
        some = lambda: [size if random.random() < 0.6 else 1 for size in shape]  # noqa: B023
        contiguous = bool(random.random() < 0.5)
        cols = np.arange(width).reshape(1, 1, -1) if contiguous else random.integers(0, 30, (*some()[:2], width))
        mask = random.random(some()) < random.choice([0, 0.5, 0.9, 1])
        yield random, random.integers(0, random.choice([3, 400]), some()[:2]), cols, contiguous, mask, programs, height


def floats(count=1 << 14):
    """Any bits at all, and the values near each type's edges."""
    words = np.random.default_rng(0).integers(0, 1 << 32, count, np.uint32)
    edges = np.array([0, 240, 448, 464, 57344, 61440, 65504, 65520, 3.39e38, np.inf, np.nan, 2**-7, 2**-14, 2**-25])
    near = edges.astype(np.float32).view(np.uint32)[:, None] + np.arange(-2, 3).astype(np.uint32)
    return np.concatenate([words, words & 0x83FFF000 | 0x38000000, near.ravel(), near.ravel() | 0x80000000])


def test_accesses():
    for random, rows, cols, contiguous, mask, programs, height in tiles():
        words, count = random.integers(0, 99, 500, np.uint32), max(len(rows), len(cols), len(mask))
        result = np.zeros((count, height, cols.shape[2]), np.uint32)
        agree(access._gather, words, rows, cols, contiguous, mask, np.uint32(7), result)
        values = random.integers(0, 99, [size if random.random() < 0.7 else 1 for size in result.shape], np.uint32)
        agree(access._scatter, words, rows, cols, contiguous, mask, values, height)
        agree(access._active_bounds, rows, cols, contiguous, mask, *np.zeros((2, count), np.int64))
        scale = random.choice([1, 4])
        agree(access._row_starts, rows[:, :, None] * scale + 64, cols * scale + 8, 32, 2, np.zeros_like(rows))
        table, chosen = np.zeros((9, 2), np.uint32), random.integers(0, 9, programs)
        agree(behaviours._note_masks, table, 1, chosen, mask, contiguous)
        agree(behaviours._note_trips, table, np.ones(9, np.int64), 1, chosen, random.integers(0, 40, len(rows)))
        index, on = (
            np.broadcast_to(a, result.shape).reshape(count, -1).copy() for a in (rows[:, :, None] + cols, mask)
        )
        agree(lanes._first_lanes, index, on, np.zeros(index.shape, np.int32))


def test_claims():
    """Once programs have met, the marks are thrown away."""
    marks, outcomes = np.zeros(500, np.uint8), set()
    for random, rows, cols, contiguous, mask, programs, height in tiles(900):
        arguments = (
            rows,
            cols,
            mask,
            np.arange(programs) + random.integers(2),
            height,
            contiguous,
            random.random() < 0.2,
        )
        outcomes.add(alone := agree(conflicts._claim, marks, *arguments, arrays=bool))
        marks = marks if alone and conflicts._claim.compiled(marks, *arguments) else np.zeros_like(marks)
    assert outcomes == {True, False}


@pytest.mark.parametrize("element", dtypes.NARROW)
def test_narrow_floats(element):
    form, words = dtypes.NARROW[element], floats()
    for part in (words, words[np.abs(words.view(np.float32)) < 100]):
        agree(dtypes._round, part, np.zeros_like(part), *dtypes._rounding(form))
    rounded = dtypes.rounded(words.view(np.float32), element)[0].view(np.uint32)
    packed = np.zeros(words.size, dtypes.WORDS[form.bits // 8])
    agree(dtypes._pack, rounded, packed, form.exponent, form.mantissa, form.bias, *dtypes._rounding(form)[1:3])


def test_every_half_widens_alike():
    agree(dtypes._widen_half, np.arange(1 << 16).astype(np.uint16), np.zeros(1 << 16, np.uint32))


@pytest.mark.parametrize("mode", ["rn", "rm", "rp", "rz"])
def test_a_fused_multiply_add(mode):
    a, b, c = np.random.default_rng(0).permuted(np.tile(floats().view(np.float32), (3, 1)), axis=1)
    finite = np.isfinite(a) & np.isfinite(b) & ~np.isnan(c)
    halfway = np.float32([1 + 2**-12]), np.float32([1 + 2**-12]), np.float32([2**-60, -(2**-60), 0])
    with arithmetic.rounding(mode):
        for operands in ((a[finite], b[finite], c[finite]), halfway):
            agree(arithmetic._fuse, *operands, np.zeros_like(operands[2]))


def test_wide_loops():
    random = np.random.default_rng(0)
    data = random.standard_normal((40, 64), np.float32)
    agree(
        wide_loops._choose,
        (data[:1] > 0).view(np.uint8),
        data.view(np.uint32),
        np.zeros((40, 64), np.uint32),
        np.uint32(5),
    )
    agree(wide_loops._maxima, data.view(np.int32), np.zeros(40, np.int32))
    agree(wide_loops._sums, data, np.zeros(40, np.float32))
    assert [agree(wide_loops._add_to, data.ravel(), data.ravel() * each) for each in (2, np.float32("inf"))] == [
        False,
        True,
    ]
