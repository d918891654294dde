"""race and missing-barrier."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros

import tilescope


@triton.jit
def shared_total(x, total, HOW: tl.constexpr):
    me = tl.program_id(0)
    part = tl.sum(tl.load(x + me * 64 + tl.arange(0, 64)))
    if HOW == "atomic":
        tl.atomic_add(total, part)
    elif HOW == "plain":
        tl.store(total, tl.load(total) + part)
    elif HOW == "counting":
        tl.store(total, tl.load(total) + 1)
    elif HOW == "last wins":
        tl.store(total, part)
    elif HOW == "same value":
        tl.store(total, 5.0)
    elif HOW == "zeroed by the first":
        if me == 0:
            tl.store(total, 0.0)
        tl.atomic_add(total, part)
    else:
        tl.atomic_add(total, part)
        tl.store(x + me * 64, tl.load(total))


@pytest.mark.parametrize(
    "how, expected",
    [
        ("atomic", None),
        ("plain", ("race", "error", "+ part")),
        ("counting", ("race", "error", "+ 1")),
        ("last wins", ("race", "error", "tl.store(total, part)")),
        ("same value", ("race", "warning", "5.0")),
        ("zeroed by the first", ("race", "error", "0.0")),
        ("read too soon", ("race", "error", "atomic_add")),
    ],
)
def test_programs_that_share_a_total(checked, how, expected):
    expect(checked(lambda: shared_total[(6,)](gpu(6, 64), zeros(1), how)), expected)


@triton.jit
def neighbours(x, out, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(x + (i + 1024) % n) + 1)


def test_a_race_is_found_across_batches_but_not_across_launches(checked):
    def apart():
        a, b = gpu(600 * 1024), empty(600 * 1024)
        neighbours[(600,)](a, b, len(a))
        neighbours[(600,)](b, a, len(a))

    def in_place():
        a = gpu(600 * 1024)
        neighbours[(600,)](a, a, len(a))

    assert_clean(checked(apart))
    assert assert_finds(checked(in_place), "race", "error", "tl.store").count == 600 * 1024


@triton.jit
def interleaved(out, WIDE: tl.constexpr):
    tl.store(out + tl.arange(0, 8) * 4 + tl.program_id(0), tl.program_id(0) + 1)
    if WIDE:
        tl.store(out.to(tl.pointer_type(tl.int32)) + 8 + tl.program_id(0) // WIDE, tl.program_id(0))


@pytest.mark.parametrize("wide, expected", [(0, None), (1, None), (2, ("race", "error", "pointer_type"))])
def test_neighbouring_bytes_are_no_race(checked, wide, expected):
    expect(checked(lambda: interleaved[(4,)](zeros(48, dtype=torch.int8), wide)), expected)


@triton.jit
def locked(x, total, lock, SEM: tl.constexpr, LOCKS: tl.constexpr):
    i = tl.arange(0, 32)
    lock += tl.program_id(0) % LOCKS
    while tl.atomic_cas(lock, 0, 1, sem=SEM) == 1:
        pass
    tl.store(total + i, tl.load(total + i) + tl.load(x + tl.program_id(0) * 32 + i))
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0, sem=SEM)


@pytest.mark.parametrize("sem, locks, races", [("acq_rel", 1, False), ("relaxed", 1, True), ("acq_rel", 2, True)])
def test_locks(checked, sem, locks, races):
    def script():
        x, total = gpu(12, 32), zeros(32)
        locked[(12,)](x, total, zeros(2, dtype=torch.int32), sem, locks)
        torch.testing.assert_close(total, x.sum(0))

    expect(checked(script), ("race", "error", "tl.store(total") if races else None)


@triton.jit
def last_one_sums(x, parts, counter, out, SEM: tl.constexpr):
    me = tl.program_id(0)
    tl.store(parts + me, tl.sum(tl.load(x + me * 32 + tl.arange(0, 32))))
    if tl.atomic_add(counter, 1, sem=SEM) == 7:
        tl.store(out, tl.sum(tl.load(parts + tl.arange(0, 8))))
        if SEM == "acq_rel":
            tl.store(counter, 0)


@pytest.mark.parametrize("sem", ["acq_rel", "relaxed"])
def test_the_last_program_gathers(checked, sem):
    def script():
        x, out = gpu(8, 32), empty(1)
        last_one_sums[(8,)](x, empty(8), zeros(1, dtype=torch.int32), out, sem)
        torch.testing.assert_close(out[0], x.sum())

    expect(checked(script), None if sem == "acq_rel" else ("race", "error", "tl.store(parts"))


@triton.jit
def relay(sums, flags, LATE: tl.constexpr):
    """Each program waits for the next one, so the first cannot finish before the last has started."""
    me = tl.program_id(0)
    before = 0
    if me + 1 < tl.num_programs(0):
        while tl.atomic_add(flags + me + 1, 0, sem="acquire") == 0:
            pass
        before = tl.load(sums + me + 1) + tl.load(sums + tl.num_programs(0) - 1) * 0
    if LATE:
        tl.atomic_xchg(flags + me, 1, sem="release")
    tl.store(sums + me, before + 1)
    if not LATE:
        tl.atomic_xchg(flags + me, 1, sem="release")


@pytest.mark.parametrize("late", [False, True])
def test_flags_order_a_chain_of_programs(checked, late):
    def script():
        sums = zeros(6, dtype=torch.int32)
        relay[(6,)](sums, zeros(6, dtype=torch.int32), late)
        assert sums.tolist() == [6, 5, 4, 3, 2, 1]

    expect(checked(script), ("race", "error", "tl.store(sums") if late else None)


@triton.jit
def grid_barrier(x, out, arrived):
    me, count = tl.program_id(0), tl.num_programs(0)
    tl.store(x + me, me * 10)
    tl.atomic_add(arrived, 1)
    while tl.load(arrived, volatile=True) < count:
        pass
    tl.store(out + me, tl.load(x + (me + 1) % count))


def test_a_barrier_across_the_grid(checked):
    def script():
        out = empty(5, dtype=torch.int32)
        grid_barrier[(5,)](empty(5, dtype=torch.int32), out, zeros(1, dtype=torch.int32))
        assert out.tolist() == [10, 20, 30, 40, 0]

    assert_clean(checked(script))


@triton.jit
def compact(x, out, count):
    value = tl.load(x + tl.program_id(0) * 32 + tl.arange(0, 32))
    slot = tl.atomic_add(count + tl.zeros((32,), tl.int32), 1, mask=value > 0)
    tl.store(out + slot, value, mask=value > 0)


def test_slots_handed_out_by_an_atomic(checked):
    def script():
        x, out, count = gpu(128), empty(128), zeros(1, dtype=torch.int32)
        compact[(4,)](x, out, count)
        assert torch.equal(out[: count.item()].sort().values, x[x > 0].sort().values)

    assert_clean(checked(script))


@triton.jit
def within_program(x, out, HOW: tl.constexpr, BARRIER: tl.constexpr):
    i = tl.arange(0, 256)
    if HOW == "in place":
        for _ in range(3):
            tl.store(x + i, tl.load(x + i) * 2)
    elif HOW == "scalar in place":
        for step in range(3):
            tl.store(x, tl.load(x) + step)
    elif HOW == "normalised in place":
        total = 0.0
        for start in range(0, 256, 64):
            total += tl.sum(tl.load(x + start + tl.arange(0, 64)))
        tl.store(x + i, tl.load(x + i) / total)
    elif HOW == "row sums in place":
        r = tl.arange(0, 16)
        tl.store(x + r * 16, tl.sum(tl.load(x + r[:, None] * 16 + r[None, :]), 1))
    elif HOW == "reversed":
        tl.store(x + i, i.to(tl.float32))
        if BARRIER:
            tl.debug_barrier()
        tl.store(out + i, tl.load(x + 255 - i))
    elif HOW == "shifted":
        value = tl.load(x + i + 1, mask=i < 255, other=0.0) + tl.load(x + i)
        if BARRIER:
            tl.debug_barrier()
        tl.store(x + i, value)
    elif HOW == "scalar to all":
        tl.store(x, 3.0)
        if BARRIER:
            tl.debug_barrier()
        tl.store(out + i, tl.load(x) + i)
    else:
        for _ in range(3):
            value = tl.load(x + (i + 1) % 256)
            tl.debug_barrier()
            tl.store(x + i, value)
            if BARRIER:
                tl.debug_barrier()


@pytest.mark.parametrize("how", ["in place", "scalar in place", "normalised in place", "row sums in place"])
def test_updates_that_need_no_barrier(checked, how):
    assert_clean(checked(lambda: within_program[(1,)](gpu(256), zeros(256), how, False)))


@pytest.mark.parametrize(
    "how, code", [("reversed", "255 - i"), ("shifted", "x + i, value"), ("scalar to all", "+ i)"), ("looped", "% 256")]
)
def test_threads_that_trade_values(checked, how, code):
    assert_clean(checked(lambda: within_program[(1,)](gpu(256), zeros(256), how, True)))
    assert_finds(
        checked(lambda: within_program[(1,)](gpu(256), zeros(256), how, False)), "missing-barrier", "warning", code
    )


@triton.jit
def look_back(words, SPIN: tl.constexpr):
    """One word is both the flag and the message, as in a single-pass scan."""
    me = tl.program_id(0)
    before = 0
    if me > 0:
        before = tl.load(words + me - 1, volatile=True)
        if SPIN:
            while before == 0:
                before = tl.load(words + me - 1, volatile=True)
    tl.store(words + me, before + 1)


def test_a_word_that_a_loop_spins_on_is_no_race(checked):
    def script(spin):
        words = zeros(6, dtype=torch.int32)
        look_back[(6,)](words, spin)
        assert not spin or words.tolist() == [1, 2, 3, 4, 5, 6]

    assert_clean(checked(script, True))
    assert_finds(checked(script, False), "race", "error", "tl.store(words")


@triton.jit
def histogram(ids, bins, out, SKIP: tl.constexpr, SEM: tl.constexpr):
    i = tl.arange(0, 256)
    tl.store(bins + i, 0)
    if SKIP != "first":
        tl.debug_barrier()
    tl.atomic_add(bins + (255 - i if ids is None else tl.load(ids + i)), 1, sem=SEM)
    if SKIP != "second":
        tl.debug_barrier()
    tl.store(out + i, tl.load(bins + i))


@pytest.mark.parametrize("release, sem", [("3.6.0", "acq_rel"), ("3.9.0", "relaxed"), ("3.9.0", "acq_rel")])
@pytest.mark.parametrize("skip, code", [("", None), ("first", "atomic_add"), ("second", "tl.load(bins")])
def test_atomics_between_threads_of_one_program(checked, skip, code, release, sem):
    def script():
        histogram[(1,)](None, empty(256, dtype=torch.int32), empty(256), skip, sem)

    fenced = (release, sem) == ("3.9.0", "acq_rel")
    expect(checked(script, triton=release), None if fenced or not code else ("missing-barrier", "warning", code))


def test_an_atomic_behind_a_layout_conversion_has_its_barrier():
    launch = tilescope.Launch.of(
        histogram, (1,), torch.arange(256).flip(0), torch.ones(256).int(), torch.ones(256), "first", "acq_rel"
    )
    ptx = tilescope.compile(launch, "3.6.0", "sm90").stages["ptx"]
    assert ptx.index("st.global") < ptx.index("bar.sync") < ptx.index("atom.")
    assert_clean(tilescope.check(launch, triton="3.6.0", arch="sm90"))
