"""One program of each behaviour goes down to PTX, wherever it is in the grid and in whichever launch it comes."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, gpu, zeros

from tilescope.differential import reruns
from tilescope.differential.behaviours import MOST_PATHS

UNORDERED = "missing-barrier", "warning", "255 - i"


def numbers(count, usual=0, **unusual):
    values = torch.full((count,), usual, dtype=torch.int32, device="cuda")
    for place, value in unusual.items():
        values[int(place.removeprefix("at"))] = value
    return values


def compared(report):
    return [entry["compared"]["programs"] for entry in report.launches]


@triton.jit
def reverse(scratch, out, counts, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 256)
    count, value = tl.load(counts + me), i.to(tl.float32)
    scratch += me * 256
    if HOW == "return":
        if count == 0:
            return
        tl.store(scratch + i, value)
        value = tl.load(scratch + 255 - i)
    elif HOW == "mask":
        tl.store(scratch + i, value, mask=i < count * 64)
        value = tl.load(scratch + 255 - i)
    elif HOW == "selection":
        tl.store(scratch + i, value)
        value = tl.load(scratch + tl.where(count == 3, 255 - i, i))
    elif HOW == "for":
        for _ in range(count):
            value += tl.load(scratch + 255 - i)
            tl.debug_barrier()
            tl.store(scratch + i, value)
    elif HOW == "while":
        while count > 0:
            value += tl.load(scratch + 255 - i)
            tl.debug_barrier()
            tl.store(scratch + i, value)
            count -= 1
    else:
        if count & 1:
            tl.store(scratch + i, value)
        if count & 2:
            value = tl.load(scratch + 255 - i)
    tl.store(out + me * 256 + i, value)


@pytest.mark.parametrize(
    "how, usual", [("return", 0), ("mask", 0), ("selection", 0), ("for", 1), ("while", 1), ("two branches", 1)]
)
def test_a_later_launch_in_which_one_program_is_different(checked, how, usual):
    def script(*counts):
        for count in counts:
            others = {"at5": 2} if how == "two branches" else {}
            reverse[(200,)](gpu(200, 256), zeros(200, 256), numbers(200, usual, at77=count, **others), how)

    report = checked(script, usual, usual)
    assert_clean(report)
    assert compared(report)[0] <= 2 and compared(report)[1] == 0
    report = checked(script, usual, 3, 3)
    assert assert_finds(report, *UNORDERED).details["program"] == [77, 0, 0] and compared(report)[1:] == [1, 0]


@triton.jit
def pad(labels, out, short):
    row, i = tl.program_id(0), tl.arange(0, 1024)
    length = tl.where(row == short, 512, 1024)
    tl.store(out + row * 1024 + i, tl.load(labels + row * 1024 + i, mask=i < length, other=-100))


def test_a_behaviour_that_an_argument_brings(checked):
    def script():
        for short in (301, 301, 41):
            pad[(100,)](zeros(100, 1024, dtype=torch.int16), empty(100, 1024, dtype=torch.int16), short)

    report = checked(script, triton="3.6.0")
    assert "(41, 0, 0)" in assert_finds(report, "miscompile", "error", "other=-100").example
    assert compared(report) == [1, 0, 1]


@triton.jit
def ragged(x, lengths, out):
    me, total = tl.program_id(0), tl.zeros((64,), tl.float32)
    length = tl.load(lengths + me)
    for start in range(0, length, 64):
        i = start + tl.arange(0, 64)
        total += tl.load(x + i, mask=i < length, other=0.0)
    tl.store(out + me, tl.sum(total))


def test_ragged_launches_have_few_behaviours(checked):
    def script():
        for _ in range(3):
            ragged[(9000,)](gpu(2000), torch.randint(2000, (9000,), device="cuda"), empty(9000))

    report = checked(script)
    assert_clean(report)
    assert 6 <= compared(report)[0] <= 10 and compared(report)[1:] == [0, 0]
    assert {entry["compared"]["stage"] for entry in report.launches} == {"ptx"}


def test_a_long_program_leaves_only_its_own_behaviours_and_a_shorter_one_makes_up(checked, monkeypatch):
    monkeypatch.setattr(reruns, "_SAMPLE_BUDGET", 3000)

    def script():
        for length in (64 * 500, 64 * 500, 64 * 6):
            ragged[(600,)](gpu(64 * 500), numbers(600, 100, at9=length), empty(600))

    report = checked(script)
    first, second, third = (entry["compared"] for entry in report.launches)
    assert (first["stage"], first["behaviours_left"]) == ("ttgir", 1) and second == {**first, "programs": 0}
    assert third == {"stage": "ptx", "programs": 1}
    assert report.exit_status() == 0 and "not checked down to PTX in 2 launches" in str(report)


@triton.jit
def flags(out):
    for bit in tl.static_range(8):
        if tl.program_id(0) >> bit & 1:
            tl.store(out + tl.program_id(0) * 8 + bit, 1.0)


def test_more_paths_than_are_compared_are_counted(checked):
    report = checked(lambda: flags[(256,)](zeros(256, 8)))
    depth = report.launches[0]["compared"]
    assert MOST_PATHS <= depth["programs"] <= MOST_PATHS + 8 and depth["behaviours_left"] == 256 - depth["programs"]
    assert report.exit_status() == 0 and "not checked down to PTX" in str(report)


@triton.jit
def late(x, scratch, out, steps, BARRIER: tl.constexpr):
    i, total = tl.arange(0, 256), tl.zeros((256,), tl.float32)
    for step in range(steps):
        total += tl.load(x + step * 256 + i)
    tl.store(scratch + i, total)
    if BARRIER:
        tl.debug_barrier()
    tl.store(out + i, tl.load(scratch + 255 - i))


def test_a_barrier_in_doubt_gets_more_time_and_is_never_passed_over(checked, monkeypatch):
    monkeypatch.setattr(reruns, "_SAMPLE_BUDGET", 1000)

    def report(steps, barrier):
        return checked(lambda: late[(1,)](gpu(steps, 256), zeros(256), zeros(256), steps, barrier))

    assert_finds(report(100, False), *UNORDERED)
    assert_clean(report(2000, True))
    endless = report(2000, False)
    assert endless.exit_status() == 2 and "no barrier between" in endless.unchecked[0].reason


@triton.jit
def last_of_its_group(scratch, out, arrived, GROUPS: tl.constexpr, BARRIER: tl.constexpr):
    group, i = tl.program_id(0) % GROUPS, tl.arange(0, 256)
    if tl.atomic_add(arrived + group, 1) == 3:
        tl.store(scratch + group * 256 + i, i.to(tl.float32))
        if BARRIER:
            tl.debug_barrier()
        tl.store(out + group * 256 + i, tl.load(scratch + group * 256 + 255 - i))


def test_a_branch_that_needs_other_programs_gets_them(checked):
    def report(barrier):
        return checked(lambda: last_of_its_group[(400,)](zeros(100, 256), zeros(100, 256), numbers(100), 100, barrier))

    assert_finds(report(False), *UNORDERED)
    assert_clean(clean := report(True))
    assert clean.launches[0]["compared"]["stage"] == "ptx" and compared(clean)[0] < 10


@triton.jit
def chain(words, out):
    me, i = tl.program_id(0), tl.arange(0, 256)
    before = 0
    if me > 0:
        while before == 0:
            before = tl.atomic_add(words + me - 1, 0)
    tl.atomic_xchg(words + me, before + 1)
    if before == 8:
        tl.store(out + i, i.to(tl.float32))
        tl.store(out + 256 + i, tl.load(out + 255 - i))


def test_a_program_that_waits_for_all_before_it(checked):
    report = checked(lambda: chain[(130,)](numbers(130), zeros(512)))
    assert assert_finds(report, *UNORDERED).details["program"] == [8, 0, 0] and compared(report)[0] < 18
