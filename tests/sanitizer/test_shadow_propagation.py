"""Spoilt values of every kind are judged by whether they reach a result."""

import contextlib
import gc
import runpy
import weakref

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros

pytestmark = pytest.mark.quick


@triton.jit
def spoil(x, out, HOW: tl.constexpr):
    """Rows 0 to 2 come out right, and row 3 does not."""
    me, i = tl.program_id(0), tl.arange(0, 8)
    row, value = tl.minimum(me, 3), tl.load(x + me * 8 + i)
    if HOW == "NaN":
        value = tl.sqrt(tl.where(me < 3, value * value, -1.0))
    elif HOW == "overflow":
        value = tl.exp(value + tl.where(me < 3, 0.0, 1000.0))
    elif HOW == "remainder":
        value = (700 % (3 - row + 0 * i)).to(tl.float32)
    tl.store(out + row * 8 + i, value, mask=(me < 4) | (HOW == "race"))


@triton.jit
def total(x, out, n):
    i = tl.arange(0, 32)
    tl.store(out, tl.sum(tl.where(i < n, tl.load(x + i), 0.0)))


def summed(x, n):
    out = zeros(1)
    total[(1,)](x, out, n)
    return out


GUILTY = {"NaN": "tl.sqrt", "overflow": "tl.exp", "remainder": "700 %", "race": "tl.store(out + row"}
HARMLESS = {
    "sliced": lambda x: x[:3].tolist(),
    "normalised": lambda x: torch.nn.functional.layer_norm(x, (8,)).cpu()[:3].tolist(),
    "only the places of maxima": lambda x: x.max(1).indices[:3].tolist(),
    "overwritten": lambda x: (x[3].zero_(), x.tolist()),
    "selected in a kernel": lambda x: summed(x, 24).item(),
}
HARMFUL = {
    "left unread": lambda x: None,
    "printed": print,
    "compared": lambda x: torch.allclose(x, torch.ones_like(x)),
    "copied and left": lambda x: x.cpu(),
    "scattered and left": lambda x: zeros(4, 8).index_copy_(0, torch.arange(4, device="cuda"), x),
    "updated in part": lambda x: total[(1,)](x, x, 8),
    "summed in a kernel": lambda x: summed(x, 32),
    "summed and printed": lambda x: (summed(x, 32) + 1).item(),
}


@pytest.mark.parametrize("use", [*HARMLESS, *HARMFUL])
@pytest.mark.parametrize("how", GUILTY)
def test_a_spoilt_row(checked, how, use):
    def script():
        out = empty(4, 8)
        spoil[(5,)](gpu(5, 8), out, how)
        {**HARMLESS, **HARMFUL}[use](out)

    report, kind = checked(script), "race" if how == "race" else "numeric"
    severity = "error" if use in HARMFUL else "warning" if how == "race" else None
    expect(report, severity and (kind, severity, GUILTY[how]))
    assert [launch["kinds"] for launch in report.launches][:1] == [[kind] if severity else []]
    assert not any(launch["kinds"] for launch in report.launches[1:])


@pytest.mark.parametrize(
    "cure", [torch.nan_to_num, torch.Tensor.nan_to_num_, lambda x: torch.where(x.isnan(), 0, x)], ids=range(3)
)
def test_torch_may_get_rid_of_a_nan(checked, cure):
    def script():
        out = empty(4, 8)
        spoil[(5,)](gpu(5, 8), out, "NaN")
        print(cure(out))

    assert_clean(checked(script))


@pytest.mark.parametrize("how", GUILTY)
def test_a_suspicion_keeps_no_tensor_alive(checked, how):
    def script():
        out = empty(4, 8)
        spoil[(5,)](gpu(5, 8), out, how)
        storage = weakref.ref(out.untyped_storage())
        del out
        gc.collect()
        assert storage() is None

    assert checked(script).exit_status() == 1


@triton.jit
def claim(slot, out):
    tl.store(slot, tl.program_id(0))
    if tl.program_id(0) == 3:
        tl.store(out, tl.load(slot))


def test_a_raced_value_that_its_own_launch_reads(checked):
    report = checked(lambda: claim[(4,)](zeros(1, dtype=torch.int32), zeros(1)))
    assert_finds(report, "race", "error", "tl.store(slot")


@pytest.mark.parametrize("guilty", [3, 280])
def test_the_right_line_among_hundreds_of_suspicions(checked, tmp_path, guilty):
    lines = [f"out[{n}] = x[{n}] + 1" for n in range(300)]
    (tmp_path / "many.py").write_text("\n".join(lines))

    def script():
        out = zeros(320, dtype=torch.float64)
        out.view(torch.uint8)[-1] = 0
        runpy.run_path(str(tmp_path / "many.py"), {"x": empty(300), "out": out})
        out.view(torch.uint8)[-1] = 0  # so that an element has eight codes
        total[(1,)](out[guilty:], result := zeros(1), 1)
        result.item()

    assert assert_finds(checked(script), "uninitialised", "error", lines[guilty]).line == guilty + 1


@pytest.mark.parametrize("guilty", [2, 40, 69])
def test_the_right_line_among_seventy_origins(checked, tmp_path, guilty):
    lines = [f"    y = tl.where(k == {n}, tl.sqrt(v - {n + 1}), y)" for n in range(70)]
    head = "import triton\nimport triton.language as tl\n@triton.jit\ndef many(x, keys, out):\n"
    head += "    i = tl.arange(0, 2)\n    v, k = tl.load(x + i), tl.load(keys + i)\n    y = v\n"
    (tmp_path / "roots.py").write_text(head + "\n".join(lines) + "\n    tl.store(out + i, y)\n")
    many = runpy.run_path(str(tmp_path / "roots.py"))["many"]
    report = checked(lambda: many[(1,)](zeros(2), zeros(2, dtype=torch.int32) + guilty, zeros(2)))
    assert len(assert_finds(report, "numeric", "error", f"k == {guilty},").lines) == 2


@triton.jit
def opaque(x, out):
    i = tl.arange(0, 8)
    tl.store(out + i, tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r,r", [tl.load(x + i)], tl.int32, True, 1))


@triton.jit
def later(values, out, HOW: tl.constexpr):
    me = tl.program_id(0)
    value = tl.load(values + me)
    if HOW == "scatter":
        tl.store(out + value, me)
    elif HOW == "gather":
        tl.store(out + me, tl.load(values + value - 1))
    elif HOW == "mask":
        tl.store(out + me + 4, me, mask=value == 0)
    elif HOW == "branch":
        if value == 0:
            tl.store(out, me)
    elif HOW == "assert":
        tl.device_assert(value > 0)
    elif HOW == "assume":
        tl.assume(value > 0)
    elif HOW == "divide":
        tl.store(out + me, 1 / value + 7 // value)
    else:
        tl.store(out + me + 1, value)


BETWEEN = {
    "at once": lambda x: x,
    "computed": lambda x: (x * 2).flip(0),
    "as an index": lambda x: torch.arange(8).cuda()[x],
}


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("how", ["scatter", "gather", "mask", "branch", "assert", "assume", "divide"])
def test_what_an_unchecked_launch_wrote_is_held_against_nobody(checked, how, between):
    def script():
        values, out = zeros(8, dtype=torch.int32), empty(8)
        opaque[(1,)](zeros(8, dtype=torch.int32), values)
        later[(8,)](BETWEEN[between](values), out, how, debug=True)
        print(None if how in ("assert", "assume") else out)

    report = checked(script)
    assert not report.findings, str(report)
    assert [entry.kernel for entry in report.unchecked] == ["opaque", "later"][: 1 + (how != "divide")]


@pytest.mark.parametrize("how, kind", [("overrun", "out-of-bounds"), ("scatter", "race")])
def test_an_unchecked_launch_hides_no_other_fault(checked, how, kind):
    def script():
        given, made = zeros(8, dtype=torch.int32), zeros(8, dtype=torch.int32)
        opaque[(1,)](given, made)
        later[(8,)](made if how == "overrun" else given, zeros(8), how)

    assert checked(script).kinds == {kind}


@triton.jit
def stops(out):
    tl.device_assert(tl.program_id(0) > 0)
    tl.store(out + tl.arange(0, 8), tl.arange(0, 8))


def test_the_outputs_of_a_launch_that_stopped_midway(checked):
    def script():
        index = zeros(8, dtype=torch.int32)
        with contextlib.suppress(Exception):
            stops[(1,)](index, debug=True)
        later[(8,)](index, zeros(8), "scatter")

    report = checked(script)
    assert "race" not in report.kinds and report.unchecked[-1].kernel == "later"


@triton.jit
def reach(first, second, distance, out, n, HOW: tl.constexpr):
    i = tl.arange(0, 32)
    if HOW == "loaded":
        distance = tl.load(distance)
    elif HOW == "subtracted":
        distance = (second.to(tl.int64) - first.to(tl.int64)) // 4
    tl.store(out + i, tl.load(first + distance + i, mask=i < n, other=0.0))


@pytest.mark.parametrize("n", [16, 17])
@pytest.mark.parametrize("how", ["loaded", "passed", "subtracted", "by accident"])
def test_an_offset_into_another_tensor(checked, how, n):
    def script():
        a, b, out = gpu(16), gpu(16), zeros(32)
        there, here = (t.untyped_storage().data_ptr() if how == "by accident" else t.data_ptr() for t in (b, a))
        distance = (there - here) // 4
        reach[(1,)](a, b, torch.tensor([distance], device="cuda") if how == "loaded" else distance, out, n, how)
        assert how == "by accident" or torch.equal(out[:16], b)

    expect(checked(script), ("out-of-bounds", "error" if n > 16 or how == "by accident" else "warning", "first + dis"))


@triton.jit
def double(x, out, n, MASKED: tl.constexpr):
    i = tl.arange(0, 32)
    if MASKED:
        tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)
    else:
        tl.store(out + i, 2 * tl.load(x + i))


@pytest.mark.parametrize(
    "given, masked, advice",
    [(30, True, "x fits"), (32, False, "x fits"), (20, True, "masked already"), (20, False, "mask the lanes")],
)
def test_the_advice_where_a_buffer_is_too_small(checked, given, masked, advice):
    report = checked(lambda: double[(1,)](gpu(given), zeros(20), 30, masked))
    found = assert_finds(report, "out-of-bounds", "error", "tl.store").advice
    assert advice in found and (
        advice == "mask the lanes" or f"20 elements, and the kernel uses {32 - 2 * masked}" in found
    )
