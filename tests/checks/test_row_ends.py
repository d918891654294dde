"""A store through a descriptor runs on to a multiple of 16 bytes. The expected values were measured on an H100."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros
from triton.tools.tensor_descriptor import TensorDescriptor

FOUND = "promise", "error", "out."


@triton.jit
def put(out, HOW: tl.constexpr):
    tile = (tl.arange(0, 32)[None, :] + 1 + tl.zeros((4, 32), tl.int32)).to(out.dtype)
    if HOW == "store":
        out.store([0, 0], tile)
    elif HOW == "add":
        out.atomic_add([0, 0], tile)
    else:
        out.atomic_max([0, 0], tile)


def fill(whole, columns=10, how="store"):
    put[(1,)](TensorDescriptor.from_tensor(whole[:3, :columns], [4, 32]), how)
    return whole


@pytest.mark.parametrize(
    "dtype, how, written",
    [
        (torch.float32, "store", 12),
        (torch.int8, "store", 16),
        (torch.float16, "add", 16),
        (torch.int32, "max", 12),
    ],
    ids=str,
)
def test_the_neighbours_are_overwritten(checked, dtype, how, written):
    def script():
        whole = fill(torch.full((4, 32), -50, dtype=dtype, device="cuda"), how=how)
        assert (whole != -50).sum(1).tolist() == [written] * 3 + [0]
        assert whole[2, written - 1] == written - 50 * (how == "add")

    report = checked(script)
    assert assert_finds(report, *FOUND).count == 3 * (written - 10)
    assert report.launches[0]["compared"] == {"stage": "ptx", "programs": 1}


@pytest.mark.parametrize("make", [zeros, empty, gpu])
def test_padding_that_nobody_uses(checked, make):
    assert_clean(checked(lambda: fill(make(4, 32))[:3, :10].sum().item()))


def test_rows_of_whole_pieces_and_cards_without_the_hardware(checked):
    def script(columns):
        assert not fill(zeros(4, 32), columns)[:, columns:].any()

    assert_clean(checked(script, 12))
    assert_clean(checked(script, 10, arch="sm80"))


@triton.jit
def scaled(x, y, columns, offset):
    source = tl.make_tensor_descriptor(x, [4, columns], [16, 1], [4, 16])
    out = tl.make_tensor_descriptor(y, [4, columns], [16, 1], [4, 16])
    out.store([0, 0], source.load([0, 0]) * -2 + offset)


@pytest.mark.parametrize("offset, expected", [(0.0, None), (1.0, FOUND)])
def test_zeros_over_zeros_change_nothing(checked, offset, expected):
    def script():
        triton.set_allocator(lambda size, *_: empty(size, dtype=torch.int8))
        y = zeros(4, 16)
        scaled[(1,)](gpu(4, 16), y, 9, offset)
        y.sum().item()

    expect(checked(script), expected)


@triton.jit
def flat(out):
    out.store([0], tl.full((32,), 1.0, tl.float32))


def test_past_an_allocation_lies_the_allocators_padding(checked):
    def script():
        x = empty(9)
        flat[(1,)](TensorDescriptor.from_tensor(x, [32]))
        assert x.sum() == 9

    assert_clean(checked(script))


@triton.jit
def side_by_side(out, rest):
    if tl.program_id(0) == 0:
        out.store([0], tl.full((32,), 1.0, tl.float32))
    else:
        tl.store(rest + tl.arange(0, 4), 2.0)


def test_another_programs_share_is_raced_for(checked):
    def script():
        x = zeros(16)
        side_by_side[(2,)](TensorDescriptor.from_tensor(x[:9], [32]), x[9:])
        x.sum().item()

    assert_finds(checked(script), "race", "error", "out.store")
