"""Tests what the hints claim, as Triton's AxisInfo analysis reads them. Arrays have the hinted axis last.

Each axis is cut into aligned groups. `max_contiguous(n)`: each group of n counts up by one element.
`max_constancy(n)`: each group of n holds one value. `multiple_of(n)`: each stretch that counts up starts at a multiple
of n, in bytes for a pointer. So `multiple_of` says nothing of the other lanes.
"""

from __future__ import annotations

import numpy as np

from ...machine.dtypes import Array


def off_course(data: Array, group: int, step: int) -> Array:
    """The lanes that are not where the first of their group and `step` put them."""
    lanes = np.arange(data.shape[-1])
    within = lanes % group
    return np.asarray(data != data[..., lanes - within] + within * step)


def misaligned(data: Array, multiple: int, group: int | None, step: int) -> Array:
    """The lanes of each stretch that starts off a multiple.

    With no `group` promised, a stretch is as long as the values allow, which the compiler's never exceeds.
    """
    starts = np.ones(data.shape, np.bool_)
    starts[..., 1:] = np.diff(data) != step
    lanes = np.arange(data.shape[-1])
    if group is not None:  # a break inside a group is the other hint's fault
        starts &= lanes % group == 0
    first = np.maximum.accumulate(lanes * starts, -1)
    return np.asarray(np.take_along_axis(data, first, -1) % multiple != 0)


def hold_one_value(data: Array, lanes: Array) -> bool:
    """Whether, within each program, these lanes are all equal."""
    programs, values = np.nonzero(lanes)[0], data[lanes]
    return not ((np.diff(programs) == 0) & (np.diff(values) != 0)).any()


def fits_vectors(index: Array, active: Array, width: int) -> bool:
    """Whether each `width` lanes are all off, or all on and at consecutive elements that start at a multiple."""
    index, active = (array.reshape(-1, width) for array in (index, active))
    used = active.any(1)
    index = index[used]
    return bool(active[used].all() and not (index[:, 0] % width).any() and (np.diff(index) == 1).all())
