"""Programs that wait for each other hang a GPU that cannot hold them all. An H100 held 264 of 32 warps, and no more."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, zeros

import tilescope
from tilescope.toolchain.residency import resident_programs


@triton.jit
def waiting(flags, HOW: tl.constexpr):
    me, count = tl.program_id(0), tl.num_programs(0)
    if HOW == "for all":
        tl.atomic_add(flags, 1)
        while tl.load(flags, volatile=True) < count:
            pass
    elif HOW == "for a while":
        tl.atomic_add(flags, 1)
        tries = 0
        while (tl.load(flags, volatile=True) < count) & (tries < 100):
            tries += 1
    else:
        tl.atomic_xchg(flags + me, 1)
        other = me ^ 1 if HOW == "for its partner" else count
        while tl.load(flags + other, volatile=True) == 0:
            pass


def launch(programs, how):
    waiting[(programs,)](zeros(programs + 1, dtype=torch.int32), how, num_warps=32)


def test_a_barrier_across_more_programs_than_fit(checked):
    assert_clean(checked(launch, 264, "for all", compiler="off"))
    finding = assert_finds(checked(launch, 265, "for all", compiler="off"), "promise", "error", "< count:")
    assert finding.details == {"programs": 265, "resident": 264}


@pytest.mark.parametrize("how", ["for its partner", "for a while"])
def test_waits_that_end_on_a_full_card(checked, how):
    assert_clean(checked(launch, 40, how, compiler="off", arch="sm87"))


def test_a_wait_that_no_card_could_end_is_not_blamed_on_the_grid(checked):
    report = checked(launch, 40, "for nobody", arch="sm87")
    assert not report.findings and "deadlock: 40 programs" in report.unchecked[0].reason


@pytest.mark.parametrize("warps, measured", [(1, 4224), (4, 2112), (8, 1056)])
def test_the_bound_is_what_an_h100_held(warps, measured):
    one = tilescope.Launch.of(waiting, (1,), torch.zeros(1, dtype=torch.int32), "for all", num_warps=warps)
    assert resident_programs(tilescope.compile(one, "3.6.0", "sm90")) == measured
