"""Advice must not lead to a green run that keeps the fault."""

import contextlib
import runpy

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, gpu, zeros

import corpus

pytestmark = pytest.mark.quick


@triton.jit
def scale_rows(x, factors, out, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(out + i, tl.load(x + i) * tl.load(factors + tl.program_id(0)))


@triton.jit
def look_up(table, ids, out):
    i = tl.arange(0, 16)
    tl.store(out + i, tl.load(table + tl.load(ids + i)))


def short_table():
    scale_rows[(5,)](gpu(5, 16), gpu(3), zeros(5, 16), 16)


def expanded_gradient():
    scale_rows[(5,)](gpu(1).expand(5, 16), gpu(5), zeros(5, 16), 16)


def wrong_index():
    look_up[(1,)](gpu(15), torch.arange(16, device="cuda"), zeros(16))


@pytest.mark.parametrize(
    "script, advice, lead",
    [
        (short_table, "the right tensor is passed", "gpu(3)"),
        (expanded_gradient, ".contiguous()", "expand(5, 16)"),
        (wrong_index, "check those values", None),
    ],
)
def test_an_overrun_that_is_no_ragged_edge_is_not_told_to_mask(checked, script, advice, lead):
    finding = assert_finds(checked(script), "out-of-bounds", "error", "tl.load")
    assert advice in finding.advice and "mask the lanes" not in finding.advice and "Allocate" not in finding.advice
    assert lead is None or lead in finding.related[-1].code


@triton.jit
def fill_rows(out, rows_each):
    for row in range(rows_each):
        tl.store(out + (tl.program_id(0) * rows_each + row) * 16 + tl.arange(0, 16), 1.0)


@triton.jit
def add_last_rows(x, out):
    i = tl.arange(0, 64)
    total = tl.load(x + 5 * 16 + i)
    total += tl.load(x + 6 * 16 + i)
    total += tl.load(x + 7 * 16 + i)
    tl.store(out + i, total)


@triton.jit
def count_up(total):
    tl.atomic_add(total + tl.arange(0, 16), 1.0)


def rows_left_out():
    x, out = empty(11, 16), empty(64)
    fill_rows[(4,)](x, 11 // 4)
    add_last_rows[(1,)](x, out)
    out.tolist()


def test_rows_that_a_kernel_left_out_are_traced_to_its_launch(checked):
    finding = assert_finds(checked(rows_left_out), "uninitialised", "error", "5 * 16")
    assert finding.advice.startswith("fill_rows wrote other elements")
    assert any("11 // 4" in other.code for other in finding.related)


def test_a_merged_finding_counts_and_draws_the_lanes_of_all_its_lines(checked):
    (finding,) = checked(rows_left_out).findings
    assert finding.count == 48 and "".join(finding.picture["cells"]).count("3") == 48
    assert [other.note for other in finding.related if "total +=" in other.code] == ["this reads them too"] * 2


def test_an_accumulator_is_told_to_start_from_zeros(checked):
    def script():
        count_up[(2,)](total := empty(16))
        total.tolist()

    assert assert_finds(checked(script), "uninitialised", "error", "atomic_add").advice.startswith("allocate it with")


@pytest.mark.parametrize(
    "name, code, advice, misleading",
    [
        ("verify_prefix_table", "tl.load(len_ptr", "the right tensor is passed", "mask"),
        ("exclusive_decay_scores", "tl.exp(gq - pivot", "so that this value stays in range", "float32"),
    ],
)
def test_the_advice_does_not_merely_hide_a_harder_fault(checked, name, code, advice, misleading):
    """A mask would silence the stale table and leave the answer wrong, and the exponential is in float32 already."""
    case = corpus.case(f"harder/{name}")

    def run(script):
        with contextlib.suppress(AssertionError):
            runpy.run_path(str(script), run_name="__main__")

    finding = assert_finds(checked(run, case.bug), case.expected["kind"], "error", code)
    assert advice in finding.advice and misleading not in finding.advice
    assert_clean(checked(run, case.fixed))
