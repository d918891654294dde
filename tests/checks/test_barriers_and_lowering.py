"""What only the threads show: barriers that are missing or not needed, and faults of the lowering."""

import functools

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, expect, gpu, zeros

import tilescope
from tilescope.differential import reruns
from tilescope.ir.ptx.parser import parse_ptx
from tilescope.toolchain.compiler import Compiled


@triton.jit
def twice(x, HOW: tl.constexpr):
    i = tl.arange(0, 256)
    tl.store(x + i, 1.0)
    if HOW == "barrier":
        tl.debug_barrier()
    tl.store(x + 255 - i, 1.0 if HOW == "same value" else 2.0)


@pytest.mark.parametrize("how, races", [("plain", True), ("barrier", False), ("same value", False)])
def test_two_stores(checked, how, races):
    expect(checked(lambda: twice[(1,)](zeros(256), how)), ("missing-barrier", "warning", "255 - i") if races else None)


@triton.jit
def locked(x, total, lock, BARRIER: tl.constexpr):
    i = tl.arange(0, 256)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + tl.load(x + tl.program_id(0) * 256 + i))
    if BARRIER:
        tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def test_a_lock_that_is_released_too_early(checked):
    def script(barrier):
        locked[(4,)](gpu(4, 256), zeros(256), zeros(1, dtype=torch.int32), barrier)

    assert_clean(checked(script, True, triton="3.6.0"))
    finding = assert_finds(checked(script, False, triton="3.6.0"), "missing-barrier", "warning", "total + i")
    assert "of program" in finding.example and "releases" in finding.advice


@triton.jit
def in_place(x, out, KEEP: tl.constexpr):
    i = tl.arange(0, 8)
    old, count = tl.load(x + i), tl.load(x + 8)
    tl.store(x + i, old + 1)
    tl.store(x + 8, count + 1)
    if KEEP:
        tl.store(out + tl.arange(0, 128), count)


def test_copies_of_a_small_tile_matter_only_if_they_are_used(checked):
    assert_clean(checked(lambda: in_place[(1,)](zeros(9), zeros(128), False)))
    finding = assert_finds(
        checked(lambda: in_place[(1,)](zeros(9), zeros(128), True)), "missing-barrier", "warning", "+ 8"
    )
    assert finding.details["index"] == [8] and len(set(finding.details["threads"])) == 2


@triton.jit
def centred(x, out):
    i = tl.arange(0, 512)
    row = tl.load(x + i)
    tl.store(out + i, row - tl.sum(row, 0) / 512)


def lowered_with(monkeypatch, old, new):
    """Stands in for a compiler that makes this slip."""

    @functools.cache
    def ptx(compiled):
        assert old in compiled.stages["ptx"]
        return parse_ptx(compiled.stages["ptx"].replace(old, new))

    monkeypatch.setattr(Compiled, "ptx", ptx)


def test_a_barrier_that_the_compiler_left_out(checked, monkeypatch):
    lowered_with(monkeypatch, "bar.sync \t0;", "")
    report = checked(lambda: centred[(1,)](gpu(512), zeros(512)), triton="3.6.0")
    assert "shared memory" in assert_finds(report, "missing-barrier", "warning", "tl.sum").message


@triton.jit
def centred_in_one(x, out):
    i = tl.program_id(0) * 512 + tl.arange(0, 512)
    row = tl.load(x + i)
    if tl.program_id(0) == 5:
        row -= tl.sum(row, 0) / 512
    tl.store(out + i, row)


def test_shared_memory_is_watched_in_each_program_that_behaves_differently(checked, monkeypatch):
    lowered_with(monkeypatch, "bar.sync \t0;", "")
    report = checked(lambda: centred_in_one[(8,)](gpu(8, 512), zeros(8, 512)), triton="3.6.0")
    assert assert_finds(report, "missing-barrier", "warning", "tl.sum").details["program"] == [5, 0, 0]


def test_a_misaligned_vector(checked, monkeypatch):
    lowered_with(monkeypatch, "[ %rd1 + 0 ]", "[ %rd1 + 4 ]")
    report = checked(lambda: centred[(1,)](gpu(520), zeros(512)), triton="3.6.0")
    assert "misaligned" in assert_finds(report, "miscompile", "error", "tl.load").example


@pytest.mark.parametrize("compiler, status", [("sample", 0), ("all", 2)])
def test_what_cannot_be_executed_says_so(checked, monkeypatch, compiler, status):
    lowered_with(monkeypatch, "sub.f32", "subtract.f32")
    report = checked(lambda: centred[(1,)](gpu(512), zeros(512)), triton="3.6.0", compiler=compiler)
    assert report.exit_status() == status and "not checked down to PTX" in str(report)
    assert (
        report.launches[0]["compared"]["stage"] == "ttgir"
        and "subtract.f32" in report.launches[0]["compared"]["reason"]
    )


def test_a_sample_is_bounded(checked, monkeypatch):
    monkeypatch.setattr(reruns, "_SAMPLE_BUDGET", 100)
    report = checked(lambda: locked[(4,)](gpu(4, 256), zeros(256), zeros(1, dtype=torch.int32), True), triton="3.6.0")
    assert report.exit_status() == 0 and "too long" in report.launches[0]["compared"]["reason"]


@triton.jit
def reversed_in_place(x):
    i = tl.arange(0, 256)
    tl.store(x + i, tl.load(x + 255 - i))


def test_for_amd_it_says_that_it_guesses(checked):
    report = checked(lambda: reversed_in_place[(1,)](gpu(256)), arch="gfx942")
    assert "a guess" in assert_finds(report, "missing-barrier", "warning", "tl.store").message


@triton.jit
def left_open(x, ids, out, HOW: tl.constexpr):
    i = tl.arange(0, 512)
    value, to = tl.load(x + tl.program_id(0) * 512 + i), tl.load(ids + i)
    if HOW == "colliding lanes":
        tl.store(out + to, value)
    elif HOW == "atomic sums":
        tl.atomic_add(out + to, value * 1e4)
    elif HOW == "tickets":
        tl.store(out + 8 + i, tl.atomic_add(out + to, 1.0))
    elif HOW == "any order":
        tl.store(out + i, tl.cat(tl.load(x + tl.arange(0, 256)), tl.load(x + tl.arange(256, 512)), can_reorder=True))
    elif HOW == "ties":
        tl.store(out, tl.argmax(to, 0, tie_break_left=False))
    else:
        tl.store(out + i, tl.cumsum(tl.exp(20 * value), 0))


@pytest.mark.parametrize("how", ["colliding lanes", "atomic sums", "tickets", "any order", "ties", "steep"])
def test_what_the_source_leaves_open_is_no_miscompile(checked, how):
    report = checked(lambda: left_open[(1,)](gpu(512), torch.randint(8, (512,), device="cuda"), zeros(520), how))
    expect(report, ("race", "error", "out + to, value") if how == "colliding lanes" else None)
    assert report.launches[0]["compared"]["stage"] == "ptx"


def test_the_oldest_release_is_executed_through_its_ptx():
    x = torch.arange(512.0)
    launch = tilescope.Launch.of(centred, (1,), x, torch.zeros(512)).expecting(out=x - x.mean())
    assert tilescope.run(launch, "2.0.0", "sm80", stage="ptx").max_errors("out").values[0] == 0
