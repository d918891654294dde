"""Blackwell's TTGIR. No card was at hand, so the test is agreement with the source's meaning."""

import re

import pytest
import torch
import triton
import triton.language as tl
from launches import attention_launch, matmul_launch
from support import assert_clean, slow
from triton.tools.tensor_descriptor import TensorDescriptor

import tilescope
from tilescope.session import examine
from tilescope.toolchain.compiler import compile_edited

RELEASES = ["3.6.0", slow("3.9.0")]


@triton.jit
def described(a, b, c, M, K, SPECIALISE: tl.constexpr):
    """Persistent, with an epilogue in two halves, which slices the accumulator."""
    for tile in tl.range(tl.program_id(0), M // 128, tl.num_programs(0), flatten=True, warp_specialize=SPECIALISE):
        acc = tl.zeros((128, 64), tl.float32)
        for k in range(0, K, 64):
            acc = tl.dot(a.load([tile * 128, k]), b.load([0, k]).T, acc)
        left, right = acc.reshape(128, 2, 32).permute(0, 2, 1).split()
        c.store([tile * 128, 0], left)
        c.store([tile * 128, 32], right)


def described_launch(specialise=False):
    torch.manual_seed(0)
    a, b, c = torch.randn(640, 200).half(), torch.randn(64, 200).half(), torch.zeros(640, 64)
    tiles = [TensorDescriptor.from_tensor(*each) for each in ((a, [128, 64]), (b, [64, 64]), (c, [128, 32]))]
    return tilescope.Launch.of(described, (2,), *tiles, 640, 200, specialise)


def specialised_launch():
    return described_launch(True)


def assert_agrees(launch, release, *ops):
    report = tilescope.check(launch, triton=release, arch="sm100")
    assert_clean(report)
    assert report.exit_status() == 0 and report.launches[0]["compared"]["stage"] == "ttgir"
    ttgir = tilescope.compile(launch, release, "sm100", until="ttgir").stages["ttgir"]
    assert all(op in ttgir for op in ops)


@pytest.mark.parametrize("stages", [slow(1), 3])
@pytest.mark.parametrize("make", [matmul_launch, attention_launch, described_launch])
@pytest.mark.parametrize("release", RELEASES)
def test_products_are_clean(release, make, stages):
    assert_agrees(make().replace(num_stages=stages), release, "tc_gen5_mma")


@pytest.mark.parametrize("release", ["3.6.0", "3.9.0"])
def test_specialised_warps_are_clean(release):
    assert_agrees(specialised_launch(), release, "ttg.warp_specialize", "arrive_barrier")


@triton.jit
def scaled(a, b, a_scales, b_scales, c, K: tl.constexpr):
    """4-bit operands, whose scales are stored in the chunks that tensor memory wants."""
    m, k = tl.arange(0, 128), tl.arange(0, 64)
    acc = tl.zeros((128, 128), tl.float32)
    for i in range(K // 64):
        chunk = i * 512 + tl.arange(0, 512)[None, :]
        left = tl.load(a_scales + chunk).reshape(1, 1, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(128, 4)
        right = tl.load(b_scales + chunk).reshape(1, 1, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(128, 4)
        x, y = tl.load(a + m[:, None] * K + i * 64 + k[None, :]), tl.load(b + m[None, :] * K + i * 64 + k[:, None])
        acc = tl.dot_scaled(x, left, "e2m1", y, right, "e2m1", acc)
    tl.store(c + m[:, None] * 128 + m[None, :], acc)


@pytest.mark.parametrize("release", RELEASES)
def test_scaled_products_are_clean(release):
    torch.manual_seed(0)
    values = torch.randint(0, 256, (2, 128, 256), dtype=torch.uint8)
    scales = torch.randint(124, 130, (2, 128, 16), dtype=torch.uint8)
    launch = tilescope.Launch.of(scaled, (1,), *values, *scales, torch.zeros(128, 128), 256)
    assert_agrees(launch, release, "tc_gen5_mma_scaled", "tmem_copy")


@pytest.mark.parametrize("make", [matmul_launch, attention_launch])
@pytest.mark.parametrize("schedule", ["latest", "mixed"])
def test_products_are_right_however_late_they_land(make, schedule):
    launch = make()
    outcome = tilescope.run(launch, "3.6.0", "sm100", stage="ttgir", schedule=schedule)
    assert outcome.max_errors(*launch.expected).values[0] < 2e-3


def check_edited(monkeypatch, launch, pattern, new):
    """Checks as if the compiler had emitted TTGIR with each match of `pattern` replaced."""
    right = tilescope.compile(launch, "3.6.0", "sm100", until="ttgir").stages["ttgir"]
    wrong, count = re.subn(pattern, new, right)
    assert count
    broken = compile_edited(launch, "3.6.0", "sm100", "llir", (right, wrong))
    monkeypatch.setattr(examine, "compile", lambda *args, **kwargs: broken)
    return tilescope.check(launch, triton="3.6.0", arch="sm100", compiler="off")


@pytest.mark.parametrize(
    "make, pattern, new, words",
    [
        (matmul_launch, r"ttng.wait_barrier \S+ %arg.*", "", "refilled while a dot in flight"),
        (matmul_launch, r"ttng.wait_barrier %\w+#.*", "", "tensor memory is read while a dot in flight"),
        (matmul_launch, r"(tc_gen5_mma \S+ \S+ \S+) %true", r"\1 %false", "beyond rounding"),
        (matmul_launch, r"(init_barrier \S+) 1", r"\1 2", "deadlock"),
        (described_launch, r"(barrier_expect \S+ )", r"\g<1>1", "deadlock"),
        (specialised_launch, r"ttng.arrive_barrier.*", "", "deadlock"),
    ],
)
def test_broken_synchronisation_is_found(monkeypatch, make, pattern, new, words):
    report = check_edited(monkeypatch, make(), pattern, new)
    assert report.kinds == {"pipeline"} and any(words in finding.message for finding in report.findings)


@triton.jit
def decayed(a, b, c, K):
    m, k = tl.arange(0, 128), tl.arange(0, 64)
    acc = tl.load(c + m[:, None] * 128 + m[None, :])
    for start in range(0, K, 64):
        scores = tl.dot(tl.load(a + m[:, None] * 64 + k[None, :]), tl.load(b + (start + k[:, None]) * 128 + k[None, :]))
        left, right = acc.reshape(128, 2, 64).permute(0, 2, 1).split()
        acc = tl.join(left * 0.5, right * 0.25).permute(0, 2, 1).reshape(128, 128)
        acc = tl.dot(scores.to(tl.float16), tl.load(b + (start + k[:, None]) * 128 + m[None, :]), acc)
    tl.store(c + m[:, None] * 128 + m[None, :], acc)


@pytest.mark.parametrize("release", RELEASES)
def test_a_store_to_tensor_memory_that_loses_its_predicate(release):
    """Triton's own fault: split in halves, the prologue's store happens even if the loop never runs."""
    torch.manual_seed(0)
    a, b = torch.randn(128, 64).half(), torch.randn(192, 128).half()
    launch = tilescope.Launch.of(decayed, (1,), a, b, torch.ones(128, 128), 192)
    assert_agrees(launch, release, "tmem_subslice")
    report = tilescope.check(launch.replace(K=0), triton=release, arch="sm100")
    assert [finding.details.get("pass") for finding in report.findings] == ["TritonNvidiaGPUOptimizeTMemLayoutsPass"]


@triton.jit
def mixed(a, b, scales, c, K: tl.constexpr, ON_DEVICE: tl.constexpr):
    """8 bits by 4. The narrow operand is padded in shared memory, so the hardware counts it in half bytes."""
    if ON_DEVICE:
        b = tl.make_tensor_descriptor(b, [128, K // 2], [K // 2 + 64, 1], [128, 64])
    m = tl.arange(0, 128)
    scales += m[:, None] * 4 + tl.arange(0, 4)[None, :]
    acc = tl.zeros((128, 128), tl.float32)
    for i in range(K // 128 + 1):  # the last tile of b is padding
        left, right = tl.load(scales + i * 512), tl.load(scales + (i + 4) * 512)
        acc = tl.dot_scaled(a.load([0, i * 128]), left, "e4m3", b.load([0, i * 64]).T, right, "e2m1", acc)
    tl.store(c + m[:, None] * 128 + m[None, :], acc)


def mixed_launch(on_device):
    torch.manual_seed(0)
    a = TensorDescriptor.from_tensor(torch.randn(128, 512).to(torch.float8_e4m3fn), [128, 128])
    b = torch.randint(0, 256, (128, 256), dtype=torch.uint8)
    b = b if on_device else TensorDescriptor.from_tensor(b[:, :192], [128, 64])
    scales = torch.randint(124, 130, (8, 128, 4), dtype=torch.uint8)
    return tilescope.Launch.of(mixed, (1,), a, b, scales, torch.zeros(128, 128), 384, on_device)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("release", RELEASES)
def test_descriptors_of_padded_4_bit_operands_are_clean(release, on_device):
    assert_agrees(mixed_launch(on_device), release, "fp4Padded")


@triton.jit
def tile_after_tile(a, b, c, M):
    rows = tl.make_tensor_descriptor(a, [M, 64], [64, 1], [64, 64])
    result = tl.make_tensor_descriptor(c, [M, 64], [64, 1], [64, 64])
    m = tl.arange(0, 64)
    start = tl.program_id(0) * 64
    while start < M:
        acc = tl.zeros((64, 64), tl.float32)
        for k in range(M // 64):
            acc = tl.dot(rows.load([start, 0]), tl.load(b + (k * 64 + m[:, None]) * 64 + m[None, :]), acc)
        result.store([start, 0], acc.to(tl.float16))
        start += tl.num_programs(0) * 64


@pytest.mark.parametrize("arch", ["sm90", "sm100"])
def test_bulk_stores_in_a_while_loop_are_clean(arch):
    a, b = torch.randn(2, 256, 64).half()
    launch = tilescope.Launch.of(tile_after_tile, (2,), a, b, torch.zeros_like(a), 256)
    assert_clean(tilescope.check(launch, arch=arch))
