"""The pipeline check, and the execution of TTGIR that it stands on."""

import os

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from launches import attention_launch, matmul_launch
from support import assert_clean, assert_finds, empty, gpu, slow

import tilescope
from cases.barrier_scratch import kernels as scratch
from cases.pipelined_loads import kernels as loads
from tilescope.checks.pipeline import check as pipeline
from tilescope.ir import parse
from tilescope.machine.tiles.table import HANDLERS
from tilescope.session import examine
from tilescope.toolchain.compiler import compile_edited

# TILESCOPE_TEST_ALL=1 widens the matrix to every release and architecture. It fetches 6 GB.
EVERYTHING = bool(os.environ.get("TILESCOPE_TEST_ALL"))
RELEASES = [r for r in tilescope.RELEASES if r >= "3.1.0"] if EVERYTHING else ["3.1.0", "3.3.0", "3.6.0", "3.9.0"]
TARGETS = [(r, arch) for r in RELEASES for arch in ("sm80", "sm86", "sm90") if EVERYTHING or arch != "sm86"]
BUILDS = [(*target, stages) for target in TARGETS for stages in (1, 2, 3, 4)]
# Between them, these have each release, architecture and number of stages.
IN_CI = [("3.1.0", "sm90", 3), ("3.3.0", "sm80", 2), ("3.6.0", "sm80", 1), ("3.6.0", "sm90", 3), ("3.9.0", "sm90", 4)]


@pytest.mark.parametrize("make", [matmul_launch, attention_launch])
@pytest.mark.parametrize("release, arch, stages", [each if each in IN_CI else slow(*each) for each in BUILDS])
def test_ordinary_kernels_are_clean_and_right(make, release, arch, stages):
    launch = make().replace(num_stages=stages)
    report = tilescope.check(launch, triton=release, arch=arch)
    assert_clean(report)
    assert report.launches[0]["pipelined"] or stages == 1
    for schedule in ("earliest", "latest", "mixed"):
        outcome = tilescope.run(launch, release, arch, stage="ttgir", schedule=schedule)
        assert outcome.max_errors(*launch.expected).values[0] < 2e-3


@pytest.mark.parametrize("release, hoisted", [("3.1.0", True), ("3.2.0", True), ("3.3.0", False), ("3.6.0", False)])
def test_loads_above_a_barrier(release, hoisted):
    report = tilescope.check(scratch.with_scratch(2, 96, 64, 0), triton=release, arch="sm90")
    if not hoisted:
        return assert_clean(report)
    finding = assert_finds(report, "pipeline", "error", "tl.load(current")
    assert "tl.store(current" in finding.related[0].code and "num_stages=1" in finding.advice
    assert (finding.details["iteration"], finding.details["slot"], finding.details["triton"]) == (0, 0, release)


def test_a_hoisted_load_is_found_whatever_the_values():
    launch = scratch.without_barrier(64, 0)
    launch = launch.replace(state=torch.zeros_like(launch.args["state"]))
    assert assert_finds(tilescope.check(launch, arch="sm90"), "pipeline", "error", "last = ").details["iteration"] == 1


@pytest.mark.parametrize("order", ["sum first", slow("dot first")])
@pytest.mark.parametrize(
    "release, severity",
    [("3.1.0", None), ("3.2.0", None), ("3.3.0", "error"), ("3.6.0", "error"), ("3.9.0", "warning")],
)
def test_a_slot_refilled_under_a_dot(order, release, severity):
    launch = loads.launch(300, 128, 0, order)
    assert_clean(tilescope.check(launch.replace(num_stages=1), triton=release, arch="sm90"))
    report = tilescope.check(launch.replace(num_stages=2), triton=release, arch="sm90")
    if severity is None:
        return assert_clean(report)
    finding = assert_finds(report, "pipeline", severity, "a = tl.load")
    assert "tl.dot" in finding.related[0].code and ("is safe" in finding.message) == (severity == "warning")


def test_a_deeper_ring_goes_wrong_only_under_the_mixed_schedule():
    """A late copy lands after the dot's wait. It takes an early copy and a late dot to meet."""
    launch = loads.launch(640, 128, 0).replace(num_stages=4)
    runs = (tilescope.run(launch, "3.6.0", "sm90", stage="ttgir", schedule=s) for s in ("earliest", "latest", "mixed"))
    assert [bool(run.max_errors("product_ptr").values[0] > 0.1) for run in runs] == [False, False, True]


@triton.jit
def own_stages(state, w, steps):
    tile = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    for step in tl.range(steps, num_stages=3):
        last = tl.load(state + step * 1024 + tile)
        tl.store(state + (step + 1) * 1024 + tile, last + tl.load(w + tile))


def test_the_advice_is_tried_before_it_is_given():
    report = tilescope.check(tilescope.Launch.of(own_stages, (1,), torch.randn(7, 32, 32), torch.randn(32, 32), 6))
    advice = assert_finds(report, "pipeline", "error", "last = ").advice
    assert advice == "write tl.range(..., num_stages=1), which was executed too and is free of it"
    assert "num_stages=3" in own_stages.src


@triton.jit
def stages_in_a_callee(state, w, steps):
    own_stages(state, w, steps)


def test_no_advice_is_given_that_was_not_tried():
    launch = tilescope.Launch.of(stages_in_a_callee, (1,), torch.randn(7, 32, 32), torch.randn(32, 32), 6)
    advice = assert_finds(tilescope.check(launch), "pipeline", "error", "last = ").advice
    assert advice == "no remedy was found; tried in vain: launch with num_stages=1"


def check_miscompiled(monkeypatch, old, new, **options):
    """Checks the matmul as if the compiler had emitted edited TTGIR."""
    launch = matmul_launch()
    broken = compile_edited(launch, "3.6.0", "sm80", "llir", (old, new))
    monkeypatch.setattr(examine, "compile", lambda *args, **kwargs: broken)
    return tilescope.check(launch, triton="3.6.0", arch="sm80", **options)


def test_a_wait_that_covers_too_little(monkeypatch):
    report = check_miscompiled(monkeypatch, "num = 2", "num = 4")
    assert report.kinds == {"pipeline"} and "read before the copy" in report.findings[0].message


def test_a_miscompile_with_no_hazard_is_caught_by_comparison(monkeypatch):
    report = check_miscompiled(
        monkeypatch, "dense<0.000000e+00> : tensor<64x64xf32", "dense<1.000000e-01> : tensor<64x64xf32"
    )
    assert "beyond rounding" in assert_finds(report, "pipeline", "error", "tl.store").message


def test_the_programs_that_stand_for_a_large_launch_are_compared_too(monkeypatch):
    monkeypatch.setattr(pipeline, "_WHOLE_UP_TO", 0)
    edit = "dense<0.000000e+00> : tensor<64x64xf32", "dense<1.000000e-01> : tensor<64x64xf32"
    report = check_miscompiled(monkeypatch, *edit, compiler="off")
    assert assert_finds(report, "pipeline", "error", "tl.store").count == 100 * 80  # each program's masks differ


def test_ttgir_that_is_not_modelled_spares_the_other_checks(monkeypatch):
    monkeypatch.delitem(HANDLERS, "ttng.tc_gen5_mma")
    launch = matmul_launch().replace(num_stages=5)  # its own TTGIR, since a plan keeps its handlers
    report = tilescope.check(launch.replace(c=torch.zeros(99, 80)), arch="sm100")
    assert report.kinds == {"out-of-bounds"} and "pipeline check alone" in report.unchecked[0].reason
    assert tilescope.check(launch, arch="sm100").exit_status() == 2


def test_a_load_that_is_repeated_outside_any_loop_was_not_moved():
    def module(loads):
        load = '"tt.load"(%p) : (!tt.ptr<f32>) -> f32 loc("k.py":3:8)'
        return parse('"builtin.module"() ({ "tt.func"() <{sym_name = "k"}> ({ ^b(%p: !tt.ptr<f32>): ' + " ".join(
            f"%v{n} = {load}" for n in range(loads)
        ) + ' "tt.return"() : () -> () }) : () -> () }) : () -> ()')  # fmt: skip

    assert not pipeline.is_pipelined(module(1), module(2))


def test_nothing_is_pipelined_without_a_loop():
    launch = tilescope.Launch.of(own_stages, (1,), torch.randn(7, 32, 32), torch.randn(32, 32), 1)
    compiled = tilescope.compile(launch, until="ttgir")
    assert not pipeline.is_pipelined(compiled.module("ttir"), compiled.module("ttgir"))


@triton.jit
def described_matmul(a, b, c, M, N, K):
    right = tl.make_tensor_descriptor(b, [K, N], [N, 1], [64, 64])
    for tile in range(tl.program_id(0), tl.cdiv(M, 64), tl.num_programs(0)):
        acc = tl.zeros((64, 64), tl.float32)
        for k in range(0, K, 64):
            acc = tl.dot(a.load([tile * 64, k]), right.load([k, 0]), acc)
        c.store([tile * 64, 0], acc)


@pytest.mark.parametrize(
    "release, arch", [("3.6.0", "sm80"), ("3.6.0", "sm90"), slow("3.9.0", "sm80"), ("3.9.0", "sm90")]
)
def test_tensor_descriptors(checked, release, arch):
    from triton.tools.tensor_descriptor import TensorDescriptor

    def script():
        a, b, c = gpu(300, 328, dtype=torch.float16), gpu(328, 48, dtype=torch.float16), empty(300, 48)
        triton.set_allocator(lambda size, alignment, stream: empty(size, dtype=torch.int8))
        described = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in (a, c)]
        described_matmul[(2,)](described[0], b, described[1], 300, 48, 328)
        np.testing.assert_allclose(c.cpu(), (a.double() @ b.double()).cpu(), atol=1e-3)

    report = checked(script, triton=release, arch=arch)
    assert_clean(report)
    assert report.launches[0]["pipelined"] or arch == "sm80"
