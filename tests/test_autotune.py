"""The result must not depend on the tuning. Kernels that only look as if it did stay quiet."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros

import tilescope

REPEATED = ("autotune", "error", "old + 1")


def tune(kernel, sizes=(64, 16, 32), **options):
    return triton.autotune([triton.Config({"BLOCK": size}) for size in sizes], **{"key": ["n"], **options})(kernel)


def blocks(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


@triton.jit
def update(x, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    old = tl.load(x + i, mask=i < n)
    if HOW == "add":
        tl.store(x + i, old + 1, mask=i < n)
    elif HOW == "relu":
        tl.store(x + i, tl.maximum(old, 0), mask=i < n)
    elif HOW == "max":
        tl.atomic_max(x + i, 0.5, mask=i < n)
    else:
        tl.store(x + n + i, old + 1, mask=i < n)


@pytest.mark.parametrize(
    "how, options, expected",
    [
        ("add", {}, REPEATED),
        ("add", {"restore_value": ["x"]}, None),
        ("add", {"sizes": [64]}, None),
        ("add", {"pre_hook": lambda args, reset_only=False: args["x"].zero_()}, None),
        ("add", {"pre_hook": lambda args, reset_only=False: reset_only or args["x"].zero_()}, REPEATED),
        ("relu", {}, None),
        ("max", {}, None),
        ("other half", {}, None),
    ],
)
def test_a_kernel_is_unsafe_only_if_another_run_changes_the_result(checked, how, options, expected):
    expect(checked(lambda: tune(update, **options)[blocks](gpu(200), 100, how)), expected)


def test_the_hooks_run_once_for_each_key_and_each_check_tunes_afresh(checked):
    kernel = tune(update, reset_to_zero=["x"])

    def script():
        x = zeros(100) + 5
        for n, value in [(100, 1), (100, 2), (99, 1)]:
            kernel[blocks](x, n, "add")
            assert x[0].item() == value

    for report in checked(script), checked(script):
        assert_clean(report)
        assert len(report.launches) == 3 and "2 autotune configs unchecked" in str(report)
    assert tilescope.Report.from_json(report.to_json()).unchecked_configs == 2 and not kernel.cache
    report = checked(script, all_configs=True)
    assert_clean(report)
    assert len(report.launches) == 9 and report.unchecked_configs == 0


@triton.jit
def total(x, out, n, HOW: tl.constexpr, BLOCK: tl.constexpr):
    lanes, pid = tl.arange(0, BLOCK), tl.program_id(0)
    sums = tl.zeros((BLOCK,), x.dtype.element_ty)
    if HOW == "slot for each block":
        sums += tl.load(x + pid * BLOCK + lanes)
    elif HOW == "interleaved":
        for start in range(pid * BLOCK, n, 4 * BLOCK):
            sums += tl.load(x + start + lanes)
    else:
        for start in range(0, n, BLOCK):
            sums = tl.load(x + pid * n + start + lanes) + (0 if HOW == "forgets" else sums)
    tl.store(out + pid, tl.sum(sums))


@pytest.mark.parametrize(
    "how, dtype, expected",
    [
        ("rows", torch.float32, None),
        ("rows", torch.float16, None),
        ("rows", torch.bfloat16, None),
        ("slot for each block", torch.float32, None),
        ("interleaved", torch.float32, ("autotune", "warning", "out + pid")),
        ("forgets", torch.float32, ("autotune", "error", "out + pid")),
        ("forgets", torch.bfloat16, ("autotune", "error", "out + pid")),
    ],
)
def test_configs_may_differ_in_rounding_and_layout_only(checked, how, dtype, expected):
    def script():
        x = gpu(4, 256, dtype=dtype)
        x = x - x.mean(1, keepdim=True) if (how, dtype) == ("rows", torch.float32) else x  # the sums are all rounding
        tune(total)[blocks if "slot" in how else (4,)](x, zeros(16), 256, how)

    expect(checked(script, all_configs=True), expected)


def test_a_grid_that_suits_one_config_only(checked):
    def script():
        tune(update)[(2,)](gpu(200), 100, "other half")

    assert_clean(checked(script))
    assert "BLOCK=16" in assert_finds(checked(script, all_configs=True), "autotune", "error", "x + n + i").example


@triton.jit
def split(x, out, n, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    if BLOCK == 64:
        tl.store(out, part)
    else:
        tl.atomic_add(out, part)


def test_only_a_later_config_accumulates(checked):
    report = checked(lambda: tune(split)[blocks](gpu(64), zeros(1), 64), all_configs=True)
    assert "reset_to_zero" in assert_finds(report, "autotune", "error", "atomic_add").advice
    assert_clean(checked(lambda: tune(split, reset_to_zero=["out"])[blocks](gpu(64), empty(1), 64), all_configs=True))


@triton.jit
def product(a, b, c, n, BLOCK: tl.constexpr):
    rows, columns, k = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, 128), tl.arange(0, BLOCK)
    sums = tl.zeros((BLOCK, 128), tl.float32)
    for start in range(0, n, BLOCK):
        left = tl.load(a + rows[:, None] * n + start + k[None, :])
        sums += tl.dot(left, tl.load(b + (start + k[:, None]) * n + columns[None, :]))
    tl.store(c + rows[:, None] * n + columns[None, :], sums)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int8], ids=str)
def test_a_product_that_is_rounded_to_its_output_type(checked, dtype):
    def script():
        a, b = gpu(128, 128, dtype=torch.float16), gpu(128, 128, dtype=torch.float16)
        tune(product, sizes=(32, 16))[blocks](a, b, empty(128, 128, dtype=dtype), 128)

    assert_clean(checked(script, all_configs=True))
