"""Inline assembly that reaches global memory, as people write it for flags and locks."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import tilescope
from tilescope import Launch

pytestmark = pytest.mark.quick


@triton.jit
def access(x, out, CODE: tl.constexpr, LANES: tl.constexpr):
    i = tl.arange(0, LANES)
    tl.store(out + i, tl.inline_asm_elementwise(CODE, "=r,l,r,r", [x + i, 3 * i - 70, i % 3], tl.int32, False, 1))


def launch_of(code, lanes=128):
    return Launch.of(
        access, (1,), torch.arange(130, dtype=torch.int32), torch.zeros(128, dtype=torch.int32), code, lanes
    )


@pytest.mark.parametrize(
    ("code", "lanes"),
    [
        ("ld.global.acquire.gpu.b32 $0, [$1+8];", 128),
        ("{ .reg .pred p; setp.eq.s32 p, $3, 1; mov.b32 $0, -5; @!p ld.volatile.global.f32 {$0}, [$1]; }", 32),
        ("{ .reg .pred p; setp.ne.s32 p, $3, 0; @p st.release.sys.u32 [$1+4], $2; mov.u32 $0, 7; }", 64),
        ("atom.global.acq_rel.gpu.min.u32 $0, [$1], $2;", 128),
        ("atom.cas.b32 $0, [$1], 5, $2;", 128),
        ("red.release.gpu.global.add.s32 [$1], $2; mov.u32 $0, 0;", 1),  # every thread adds
        ("red.global.max.s32 [$1], 9; mov.u32 $0, 0;", 16),
        ("ld.b32 $0, [$1]; st.b32 [$1], $2;", 128),
        ("ld.global.s8 $0, [$1]; mad.lo.s32 $0, $0, -3, $2; st.global.b16 [$1+2], $0;", 128),
        ("{ .reg .b32 a; ld.b32 a, [$1]; ld.b32 $0, [$1+4]; mul.f32 a, a, 0f40000000; xor.b32 $0, $0, a; }", 32),
    ],
)
def test_the_two_machines_agree(code, lanes):
    launch = launch_of(code, lanes)
    tiles, threads = (tilescope.run(launch, "3.6.0", "sm90", stage=stage) for stage in ("ttir", "ptx"))
    for name in ("x", "out"):
        np.testing.assert_array_equal(tiles.output(name).values, threads.output(name).values)
    assert any(not np.array_equal(tiles.output(name).values, x) for name, x in launch.tensors().items())


@pytest.mark.parametrize(
    ("code", "lanes"), [("atom.global.add.s32 $0, [$1], 1;", 1), ("ld.b32 $0, [$1]; st.b32 [$1], $2;", 32)]
)
def test_what_hangs_on_threads_or_does_more_is_refused(code, lanes):
    with pytest.raises(tilescope.TilescopeError, match="reaches memory"):
        tilescope.run(launch_of(code, lanes), "3.6.0", "sm90")


def test_each_of_several_accesses_is_checked():
    launch = launch_of("ld.b32 $0, [$1]; add.s32 $0, $0, 1; st.b32 [$1+512], $0;")
    assert tilescope.check(launch, arch="sm90").kinds == {"out-of-bounds"}


@triton.jit
def stamp(out):
    at = out + 3 * tl.program_id(0)
    tl.store(at, tl.extra.cuda.globaltimer())
    tl.store(at + 1, tl.extra.cuda.smid())
    tl.store(at + 2, tl.extra.cuda.globaltimer())


def test_time_advances_and_programs_are_dealt_out_to_the_cards_processors():
    launch = Launch.of(stamp, (140,), torch.zeros(140, 3, dtype=torch.int64))
    tiles, threads = (tilescope.run(launch, "3.6.0", "sm90", stage=s).output("out").values for s in ("ttir", "ptx"))
    np.testing.assert_array_equal(tiles, threads)
    assert (tiles[:, 2] > tiles[:, 0]).all() and set(tiles[:, 1]) == set(range(132))


@triton.jit
def hand_over(data, flag, out, SEND: tl.constexpr, WAIT: tl.constexpr):
    i = tl.arange(0, 128)
    if tl.program_id(0) == 1:
        tl.store(data + i, i + 1)
        tl.debug_barrier()
        tl.inline_asm_elementwise(SEND + " [$1], 1; mov.u32 $0, 0;", "=r,l", [flag], tl.int32, False, 1)
    else:
        while tl.inline_asm_elementwise(WAIT, "=r,l", [flag], tl.int32, False, 1) == 0:
            pass
        tl.store(out + i, tl.load(data + i))


ACQUIRE = "ld.global.acquire.gpu.b32 $0, [$1];"
SPIN = "{ .reg .pred p; again: ld.acquire.gpu.u32 $0, [$1]; setp.eq.u32 p, $0, 1; @!p bra again; }"


@pytest.mark.parametrize(
    ("send", "wait", "kinds"),
    [
        ("st.global.release.gpu.b32", ACQUIRE, []),
        ("red.release.gpu.global.add.u32", ACQUIRE, []),
        ("fence.acq_rel.gpu; st.relaxed.gpu.b32", SPIN, []),
        ("st.global.relaxed.gpu.b32", ACQUIRE, ["race"]),
    ],
)
def test_the_checks_see_a_flag(checked, send, wait, kinds):
    def main():
        data, flag, out = (torch.zeros(n, dtype=torch.int32, device="cuda") for n in (128, 1, 128))
        hand_over[(2,)](data, flag, out, send, wait)
        assert out.tolist() == list(range(1, 129))

    report = checked(main)
    assert [finding.kind for finding in report.findings] == kinds and not report.unchecked


def test_the_checks_see_an_overrun(checked):
    def main():
        x, out = (torch.zeros(128, dtype=torch.int32, device="cuda") for _ in range(2))
        access[(1,)](x, out, "st.global.b32 [$1+4], $2; mov.u32 $0, 0;", 128)

    assert [finding.kind for finding in checked(main).findings] == ["out-of-bounds"]
