"""race: the release and acquire patterns of the PTX memory model, and the scope of atomics."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, expect, gpu, zeros

pytestmark = pytest.mark.quick


@triton.jit
def fence(CODE: tl.constexpr):
    if CODE != "":
        tl.inline_asm_elementwise(CODE + "; mov.u32 $0, 0;", "=r", [], tl.int32, False, 1)


@triton.jit
def last_one_sums(x, parts, arrived, out, BEFORE: tl.constexpr, AFTER: tl.constexpr, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 128)
    if HOW == "fence too soon":
        fence(BEFORE)
    tl.store(parts + me * 128 + i, tl.load(x + me * 128 + i))
    if HOW != "fence too soon":
        fence(BEFORE)
    if HOW != "no barrier":
        tl.debug_barrier()
    sem: tl.constexpr = HOW if HOW == "acquire" or HOW == "release" else "relaxed"
    if tl.atomic_add(arrived, 1, sem=sem) == 3:
        if HOW != "fence too late":
            fence(AFTER)
        tl.store(out + i, tl.load(parts + i) + tl.load(parts + 128 + i))
        if HOW == "fence too late":
            fence(AFTER)


WIDE, RACE = "fence.acq_rel.gpu", ("race", "error", "tl.store(parts")


@pytest.mark.parametrize(
    "before, after, how, expected",
    [
        (WIDE, WIDE, "", None),
        ("membar.gl", "fence.sc.sys", "", None),
        ("fence.release.gpu", "fence.acquire.gpu", "", None),
        (WIDE, "", "acquire", None),
        ("", "fence.gpu", "release", None),
        (WIDE, "", "", RACE),
        ("", WIDE, "", RACE),
        ("fence.acquire.gpu", "fence.release.gpu", "", RACE),
        ("membar.cta", "fence.acq_rel.cta", "", RACE),
        ("fence.proxy.async", WIDE, "", RACE),
        (WIDE, WIDE, "fence too soon", RACE),
        (WIDE, WIDE, "fence too late", RACE),
        (WIDE, WIDE, "no barrier", ("missing-barrier", "warning", "tl.load(parts")),
    ],
)
def test_fences_around_a_relaxed_atomic(checked, before, after, how, expected):
    def script():
        last_one_sums[(4,)](gpu(4, 128), zeros(4, 128), zeros(1, dtype=torch.int32), zeros(128), before, after, how)

    expect(checked(script), expected)


@triton.jit
def hand_over(data, flags, out, HOW: tl.constexpr):
    i = tl.arange(0, 128)
    if tl.program_id(0) == 1:
        tl.store(data + i, i + 1)
        tl.debug_barrier()
        if HOW == "plain flag":
            fence("membar.gl")
            tl.store(flags, 1)
        else:
            tl.atomic_xchg(flags, 1, sem="release")
    else:
        if HOW == "plain flag":
            while tl.load(flags, volatile=True) == 0:
                pass
        else:
            while tl.atomic_add(flags, 0, sem="relaxed") == 0:
                pass
            tl.atomic_or(flags + (HOW == "acquires another word"), 0, sem="acquire")
        tl.debug_barrier()
        tl.store(out + i, tl.load(data + i))


@pytest.mark.parametrize("how", ["plain flag", "acquires afterwards", "acquires another word"])
def test_a_flag_that_is_spun_on(checked, how):
    report = checked(lambda: hand_over[(2,)](zeros(128), zeros(2, dtype=torch.int32), zeros(128), how))
    expect(report, ("race", "error", "tl.store(data") if "another" in how else None)


@triton.jit
def locked(total, lock, SCOPE: tl.constexpr, SEM: tl.constexpr):
    i = tl.arange(0, 128)
    while tl.atomic_cas(lock, 0, 1, sem=SEM, scope=SCOPE) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + 1)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=SEM, scope=SCOPE)


def test_a_lock_whose_scope_is_one_program(checked):
    """On an H100, 1,000 programs counted to 14 under such a lock."""

    def report(scope, sem="acq_rel"):
        return checked(lambda: locked[(6,)](zeros(128), zeros(1, dtype=torch.int32), scope, sem))

    assert_clean(report("sys"))
    assert 'scope="gpu"' in assert_finds(report("cta"), "race", "error", "tl.store(total").advice
    assert "scope" not in assert_finds(report("cta", "relaxed"), "race", "error", "tl.store(total").advice


@triton.jit
def counting(total):
    tl.atomic_add(total + tl.arange(0, 128), 1, scope="cta")


def test_sums_of_any_scope_are_no_race(checked):
    """The hardware does every global atomic in its one L2 cache. An H100 lost none of 100,000."""
    assert_clean(checked(lambda: counting[(6,)](zeros(128, dtype=torch.int32))))


@triton.jit
def after_assembly(x, total):
    value = tl.inline_asm_elementwise("ld.b32 $0, [$1+4]; add.s32 $0, $0, 1;", "=r,l", [x], tl.int32, False, 1)
    seen = tl.load(total)
    tl.store(total, seen + value)


def test_a_race_after_inline_assembly_names_its_own_lines(checked):
    report = checked(lambda: after_assembly[(4,)](zeros(2, dtype=torch.int32), zeros(1, dtype=torch.int32)))
    assert [other.code for other in assert_finds(report, "race", "error", "tl.store").related] == [
        "seen = tl.load(total)"
    ]
