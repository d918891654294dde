"""AMD's ops, the ops that are new in 3.9, and Gluon. No AMD card was at hand: the test is the source's meaning."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros

import tilescope
from tilescope.ir import Op
from tilescope.ir.mlir.spelling import normalise
from tilescope.machine.tiles import ops  # noqa: F401
from tilescope.machine.tiles.table import HANDLERS
from tilescope.toolchain import releases

gluon = pytest.importorskip("triton.experimental.gluon")
gl = pytest.importorskip("triton.experimental.gluon.language")
from triton.experimental.gluon.language.nvidia import hopper  # noqa: E402
from triton.experimental.gluon.language.nvidia.ampere import async_copy  # noqa: E402
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma  # noqa: E402
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor  # noqa: E402

RELEASES = ["3.6.0", "3.9.0"]


def assert_compared(report):
    assert_clean(report)
    last = "ptx" if report.arch.startswith("sm") else "ttgir"
    assert all(entry["compared"]["stage"] == last for entry in report.launches)


@triton.jit
def product(a, b, c, K, M: tl.constexpr, N: tl.constexpr, STEP: tl.constexpr):
    m, n, k = tl.arange(0, M)[:, None], tl.arange(0, N)[None, :], tl.arange(0, STEP)
    acc = tl.zeros((M, N), tl.float32)
    for start in range(0, K, STEP):
        acc += tl.dot(tl.load(a + m * K + start + k[None, :]), tl.load(b + (start + k[:, None]) * N + n))
    tl.store(c + m * N + n, acc)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("arch", "rows", "warps"), [("gfx942", 128, 4), ("gfx942", 256, 8), ("gfx950", 128, 4)], ids=str
)
def test_a_product_on_amd(checked, release, arch, rows, warps):
    def script():
        a, b = gpu(rows, 256, dtype=torch.float16), gpu(256, 128, dtype=torch.float16)
        product[(1,)](a, b, empty(rows, 128), 256, rows, 128, 64, num_warps=warps)

    assert_compared(checked(script, triton=release, arch=arch, compiler="all"))


@triton.jit
def tally(x, sums, flags, seen, n):
    i = tl.arange(0, 64)
    tl.atomic_add(sums + i, tl.load(x + tl.program_id(0) * 64 + i), mask=i < n)
    j = tl.program_id(0) * 64 + i
    tl.store(seen + j, tl.atomic_cas(flags + j, i % 2, i + 5))


@pytest.mark.parametrize("release", RELEASES)
def test_buffer_atomics(release):
    x, sums, flags, seen = torch.randn(3, 64), torch.zeros(64), torch.ones(192).int(), torch.zeros(192).int()
    launch, i = tilescope.Launch.of(tally, (3,), x, sums, flags, seen, 50), torch.arange(64)
    text = tilescope.compile(launch, release, "gfx942", until="llir").stages["ttgir"]
    assert "buffer_atomic_rmw" in text and "buffer_atomic_cas" in text
    right = {"sums": x.sum(0) * (i < 50), "flags": torch.where(i % 2 == 1, i + 5, 1).repeat(3).int(), "seen": flags}
    outcome = tilescope.run(launch.expecting(**right), release, "gfx942", stage="ttgir")
    assert all(outcome.arrays[f"max:{name}"].max() < 1e-5 for name in right)


@triton.jit
def scaled(a, scales, b, c, FORM: tl.constexpr, BYTES: tl.constexpr, RIGHT: tl.constexpr):
    i, k = tl.arange(0, 32), tl.arange(0, 64)
    packed = tl.load(a + i[:, None] * BYTES + tl.arange(0, BYTES)[None, :])
    plain = tl.load(b + k[:, None] * 32 + i[None, :])
    scale = tl.load(scales + i[:, None] * 2 + tl.arange(0, 2)[None, :])
    if RIGHT:
        result = tl.dot_scaled(plain.T, None, "bf16", packed.T, scale, FORM)
    else:
        result = tl.dot_scaled(packed, scale, FORM, plain, None, "bf16")
    tl.store(c + i[:, None] * 32 + i[None, :], result)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("arch", "form", "right"),
    [
        ("sm90", "e2m1", True),
        ("gfx942", "e2m1", False),
        ("gfx942", "e2m1", True),
        ("gfx942", "e4m3", True),
        ("gfx950", "e2m1", False),
    ],
)
def test_microscaled_products(checked, release, arch, form, right):
    def script():
        a = torch.randint(0, 256, (32, 32), dtype=torch.uint8, device="cuda")
        a = a if form == "e2m1" else gpu(32, 64, dtype=torch.float8_e4m3fn)
        scales = torch.randint(124, 130, (32, 2), dtype=torch.uint8, device="cuda")
        scaled[(1,)](a, scales, gpu(64, 32, dtype=torch.bfloat16), empty(32, 32), form, a.shape[1], right)

    assert_compared(checked(script, triton=release, arch=arch, compiler="all"))


@triton.jit
def hand_over(data, flag, out, STORE: tl.constexpr, WAIT: tl.constexpr, POLL: tl.constexpr):
    i = tl.arange(0, 32)
    if tl.program_id(0) == 1:
        tl.store(data + i, i + 1.0)
        tl.atomic_store(flag, 1, sem=STORE)
    else:
        if POLL:
            tl.atomic_poll(flag, 1, sem=WAIT)
        else:
            while tl.atomic_load(flag, sem=WAIT) != 1:
                pass
        tl.store(out + i, tl.load(data + i))


@pytest.mark.parametrize("poll", [False, True])
@pytest.mark.parametrize(("store", "wait"), [("release", "acquire"), ("relaxed", "acquire"), ("release", "relaxed")])
def test_atomic_loads_and_stores_order_programs(checked, store, wait, poll):
    def script():
        out = empty(32)
        hand_over[(2,)](zeros(32), zeros(1, dtype=torch.int32), out, store, wait, poll)
        assert out.tolist() == list(range(1, 33))

    expect(checked(script, triton="3.9.0"), ("race", "error", "data + i") if "relaxed" in (store, wait) else None)


@triton.jit
def await_flags(flags, out, TIMEOUT: tl.constexpr):
    i = tl.arange(0, 4)
    tl.store(out + i, tl.atomic_poll(flags + i, 1, timeout_ns=TIMEOUT))


def test_a_poll_that_nobody_answers(checked):
    def script(timeout):
        out = zeros(4, dtype=torch.int32)
        await_flags[(1,)](torch.tensor([1, 0, 1, 2], dtype=torch.int32, device="cuda"), out, timeout)
        assert timeout is None or out.tolist() == [1, 0, 1, 0]

    assert_clean(checked(script, 1000, triton="3.9.0"))
    report = checked(script, None, triton="3.9.0")
    assert report.exit_status() and "deadlock" in str(report)


@triton.jit
def dependent(x, out, last):
    i = tl.arange(0, 32)
    tl.extra.cuda.gdc_wait()
    tl.store(out + i, tl.fdiv(tl.load(x + i), 4.0, approx=True))
    tl.extra.cuda.gdc_launch_dependents()
    tl.atomic_store(last + i, tl.program_id(0))


def test_dependent_launches_and_approximate_division(checked):
    def script():
        x, out, last = gpu(32), empty(32), empty(32, dtype=torch.int32)
        dependent[(1,)](x, out, last)
        assert torch.equal(out, x / 4) and not last.any()

    assert_compared(checked(script, triton="3.9.0", compiler="all"))


@triton.jit
def five_axes(source, target):
    target.store([0, 0, 0, 0, 0], source.load([0, 0, 0, 0, 0]) + 1)


@pytest.mark.parametrize("release", RELEASES)
def test_descriptors_of_rank_five(checked, release):
    """With two CTAs, 3.6.0 prints a layout that it cannot parse."""
    from triton.tools.tensor_descriptor import TensorDescriptor

    def script():
        shape = [2, 2, 2, 8, 16]
        five_axes[(1,)](
            *(TensorDescriptor.from_tensor(each, shape) for each in (gpu(*shape), empty(*shape))), num_ctas=2
        )

    assert_compared(checked(script, triton=release, compiler="all"))


@gluon.jit
def doubled(value):
    return 2 * value


@gluon.jit
def staged_copy(x, out, n, stride, LAYOUT: gl.constexpr, RENAMED: gl.constexpr, PENDING: gl.constexpr = 0):
    i = gl.arange(0, 128, layout=LAYOUT)
    slot = gl.allocate_shared_memory(gl.float32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    if RENAMED:
        async_copy.async_load(slot, x + i, mask=i < n)
    else:
        async_copy.async_copy_global_to_shared(slot, x + i, mask=i < n)
    async_copy.commit_group()
    async_copy.wait_group(PENDING)
    gl.store(out + gl.program_id(0) * stride + i, doubled(slot.load(LAYOUT)) + gl.program_id(0), mask=i < 100)


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    ("make", "n", "stride", "expected"),
    [
        (gpu, 100, 100, None),
        (gpu, 101, 100, ("out-of-bounds", "error", "(slot, x + i")),
        (empty, 100, 100, ("uninitialised", "error", "(slot, x + i")),
        (gpu, 100, 99, ("race", "error", "gl.store")),
    ],
)
def test_gluon_runs_under_the_checks(checked, release, make, n, stride, expected):
    def script():
        x, out = make(100), zeros(2, 100)
        staged_copy[(2,)](x, out, n, stride, gl.BlockedLayout([1], [32], [4], [0]), release == "3.9.0")
        print(out)
        assert torch.equal(out, torch.stack([2 * x, 2 * x + 1])) or expected

    expect(checked(script, triton=release, compiler="all"), expected)


def test_a_gluon_kernel_that_does_not_wait_for_its_copy(checked):
    report = checked(
        lambda: staged_copy[(1,)](gpu(100), empty(100), 100, 100, gl.BlockedLayout([1], [32], [4], [0]), False, 1)
    )
    assert_finds(report, "race", "error", "slot.load")


@gluon.jit
def bulk_product(a, b, c, RENAMED: gl.constexpr):
    left = gl.allocate_shared_memory(a.dtype, a.block_type.shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_type.shape, b.layout)
    arrived = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(arrived, count=1)
    mbarrier.expect(arrived, a.block_type.nbytes + b.block_type.nbytes)
    if RENAMED:
        tma.async_load(a, [gl.program_id(0) * 64, 0], arrived, left)
        tma.async_load(b, [0, 0], arrived, right)
    else:
        tma.async_copy_global_to_shared(a, [gl.program_id(0) * 64, 0], arrived, left)
        tma.async_copy_global_to_shared(b, [0, 0], arrived, right)
    mbarrier.wait(arrived, phase=0)
    mbarrier.invalidate(arrived)
    acc = gl.zeros((64, 64), gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
    acc = hopper.warpgroup_mma_wait(0, deps=(hopper.warpgroup_mma(left, right, acc, is_async=True),))
    result = gl.allocate_shared_memory(c.dtype, c.block_type.shape, c.layout)
    result.store(acc)
    hopper.fence_async_shared()
    if RENAMED:
        tma.async_store(c, [gl.program_id(0) * 64, 0], result)
    else:
        tma.async_copy_shared_to_global(c, [gl.program_id(0) * 64, 0], result)
    tma.store_wait(0)


@pytest.mark.parametrize("release", RELEASES)
def test_gluon_with_descriptors(checked, release):
    def tiled(tensor, dtype):
        return TensorDescriptor.from_tensor(tensor, [64, 64], gl.NVMMASharedLayout.get_default_for([64, 64], dtype))

    def script():
        a, b, c = gpu(100, 64, dtype=torch.float16), gpu(64, 64, dtype=torch.float16), empty(100, 64)
        bulk_product[(2,)](tiled(a, gl.float16), tiled(b, gl.float16), tiled(c, gl.float32), release == "3.9.0")
        torch.testing.assert_close(c, a.float() @ b.float(), atol=1e-3, rtol=1e-3)

    assert_clean(checked(script, triton=release))


@gluon.jit
def through_buffers(x, out):
    i = gl.arange(0, 256, layout=gl.BlockedLayout([1], [64], [4], [0]))
    gl.amd.cdna3.buffer_store(gl.amd.cdna3.buffer_load(x, i) + gl.program_id(0), out, i)


def test_gluon_on_amd(checked):
    def script(programs):
        out = empty(256)
        through_buffers[(programs,)](gpu(256), out)
        print(out)

    assert_clean(checked(script, 1, arch="gfx942"))
    assert_finds(checked(script, 2, arch="gfx942"), "race", "error", "buffer_store")


def test_a_release_without_gluon_says_so(checked):
    report = checked(lambda: through_buffers[(1,)](gpu(256), empty(256)), triton="3.1.0")
    assert report.exit_status() == 2 and "has no Gluon" in str(report)


STRUCTURE = {"tt.func", "tt.return", "tt.reduce.return", "tt.scan.return", "tt.map_elementwise.return"}


@pytest.mark.parametrize("release", sorted({triton.__version__, tilescope.RELEASES[-1]}))
def test_every_op_has_a_handler_or_is_a_known_gap(release):
    here, home = Path(__file__).parent, releases.location(releases.resolve(release))
    done = subprocess.run(
        [sys.executable, here / "dialect_ops.py"],
        env={**os.environ, "PYTHONPATH": str(home)},
        capture_output=True,
        text=True,
        check=True,
    )
    listed = {name: Op(name) for name in done.stdout.split()}
    assert {"tt.load", "ttg.local_alloc", "ttng.warp_group_dot"} <= listed.keys() and "tt.divisibility" not in listed
    for op in listed.values():
        normalise(op)
    gaps = {name for name, op in listed.items() if op.name not in HANDLERS} - STRUCTURE
    known = {line for line in (here / "unmodelled_ops.txt").read_text().splitlines() if not line.startswith("#")}
    assert not gaps - known, "\n".join(sorted(gaps - known))
