"""Advice must not lead to a green run that keeps the fault."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_finds, gpu, zeros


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
