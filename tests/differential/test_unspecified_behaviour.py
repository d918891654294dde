"""What the language leaves to the compiler or to chance is no miscompile, and does not read as agreement either."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, zeros

import tilescope

pytestmark = pytest.mark.quick


@triton.jit
def strung(x, out, FORM: tl.constexpr):
    i = tl.arange(0, 256)
    if FORM == "cat":
        both = tl.cat(tl.load(x + i), tl.load(x + 256 + i), can_reorder=True)
    else:
        tile = tl.load(x + tl.arange(0, 16)[:, None] + 16 * tl.arange(0, 32)[None, :])
        both = tl.reshape(tile, (512,), can_reorder=True)
    tl.store(out + tl.arange(0, 512), both)


@pytest.mark.parametrize("form", ["cat", "reshape"])
def test_lanes_may_be_reordered_where_the_source_allows_it(form):
    with tilescope.checking(arch="sm90", compiler="all") as report:
        dense = torch.arange(512.0, device="cuda")
        for x in (dense, (dense == 300).float()):  # few shuffles would ever bring the one to where the PTX has it
            strung[(1,)](x, zeros(512), form)
    assert_clean(report)
    assert [entry["compared"] for entry in report.launches] == [{"stage": "ptx", "programs": 1}] * 2


@triton.jit
def tickets(counter, out):
    i = tl.arange(0, 512)
    tl.store(out + 512 * tl.program_id(0) + i, tl.atomic_add(counter + 0 * i, 1))


def test_tickets_in_another_order_are_marked_as_open():
    with tilescope.checking(arch="sm90") as report:
        tickets[(2,)](zeros(1, dtype=torch.int32), zeros(1024, dtype=torch.int32))
    assert_clean(report)
    assert report.launches[0]["compared"] == {"stage": "ptx", "programs": 2, "open": True}


@triton.jit
def same_word(out):
    tl.store(out, 7.0)


def test_a_harmless_race_is_still_compared():
    with tilescope.checking(arch="sm90") as report:
        same_word[(4,)](zeros(1))
    assert report.launches[0]["compared"] == {"stage": "ptx", "programs": 4}
