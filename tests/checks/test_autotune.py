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
        assert len(report.launches) == 3 + 1 + 3 and not kernel.cache  # the second call has the first one's sizes
    report = checked(script, all_configs=True)
    assert_clean(report)
    assert len(report.launches) == 9


def test_configs_beyond_the_budget_leave_the_run_unchecked_and_those_that_differ_most_are_run(checked):
    def script():
        tune(update, sizes=(16, 32, 64, 128))[blocks](gpu(200), 100, "other half")

    report = checked(script, limits=tilescope.Limits(max_configs=2))
    assert report.exit_status() == 2 and "--max-configs" in report.unchecked[0].reason
    assert [launch["grid"][0] for launch in report.launches] == [1, 7]  # blocks of 128, and of 16
    assert tilescope.Report.from_json(report.to_json()).unchecked_configs == 2
    assert_clean(checked(script, limits=tilescope.Limits(max_configs=2), all_configs=True))


@triton.jit
def unmasked(x, n, BLOCK: tl.constexpr):
    tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


def test_a_later_call_with_the_same_key_and_other_sizes_is_checked_under_every_config(checked):
    def script():
        kernel = tune(unmasked, sizes=(16, 64), key=[])
        kernel[blocks](zeros(64), 64)
        kernel[blocks](zeros(48), 48)

    assert "BLOCK=64" in assert_finds(checked(script), "out-of-bounds", "error", "tl.store").details["config"]


def test_a_config_that_is_pruned_is_not_checked(checked):
    def fitting(configs, args, **options):
        return [config for config in configs if args["n"] % config.kwargs["BLOCK"] == 0]

    kernel = tune(unmasked, prune_configs_by={"early_config_prune": fitting})
    assert_clean(checked(lambda: kernel[blocks](zeros(32), 32)))


@triton.jit
def require_small(BLOCK: tl.constexpr):
    tl.static_assert(BLOCK < 64)


@triton.jit
def asserting(x, n, CALLED: tl.constexpr, BLOCK: tl.constexpr):
    if CALLED:
        require_small(BLOCK)
    else:
        tl.static_assert(BLOCK < 64)
    tl.store(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)


def test_the_tuner_passes_over_a_static_assertion_only_in_the_kernel_itself(checked):
    assert_clean(checked(lambda: tune(asserting)[blocks](zeros(32), 32, False)))

    def script():
        with pytest.raises(triton.CompilationError):
            tune(asserting, sizes=(16, 64))[blocks](zeros(32), 32, True)

    assert_finds(checked(script), "compile-error", "error", "static_assert")


@triton.jit
def inverse(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, mask=i < n, other=0.0)
    tl.store(out + i, value / value)


@pytest.mark.parametrize("used, expected", [(48, None), (64, ("numeric", "error", "value / value"))])
def test_a_nan_that_only_a_losing_config_leaves_counts_if_the_script_uses_it(checked, used, expected):
    def script():
        out = zeros(64)
        tune(inverse, sizes=(16, 64))[blocks](gpu(48), out, 48)
        out[:used].sum().item()

    expect(checked(script), expected)


@triton.jit
def noise(out, n, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0) * BLOCK + lanes, tl.rand(tl.program_id(0), lanes))


@triton.jit
def maxima(x, out, n, BLOCK: tl.constexpr):
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(tl.program_id(0) * BLOCK, n, 4 * BLOCK):
        best = tl.maximum(best, tl.load(x + start + tl.arange(0, BLOCK)))
    tl.store(out + tl.program_id(0), tl.max(best))


def test_random_numbers_and_partial_maxima_may_depend_on_the_block(checked):
    assert_clean(checked(lambda: tune(noise)[blocks](zeros(64), 64)))
    assert_clean(checked(lambda: tune(maxima)[(4,)](gpu(256), zeros(4), 256)))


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
        row = (pid + BLOCK // 16) % 4 if HOW == "rotated" else pid
        for start in range(0, n, BLOCK):
            sums = tl.load(x + row * n + start + lanes) + (0 if HOW == "forgets" else sums)
    tl.store(out + pid, tl.sum(sums))


@pytest.mark.parametrize(
    "how, dtype, expected",
    [
        ("rows", torch.float32, None),
        ("rows", torch.float16, None),
        ("rows", torch.bfloat16, None),
        ("slot for each block", torch.float32, None),
        ("interleaved", torch.float32, None),
        ("rotated", torch.float32, ("autotune", "warning", "out + pid")),
        ("forgets", torch.float32, ("autotune", "error", "out + pid")),
        ("forgets", torch.bfloat16, ("autotune", "error", "out + pid")),
    ],
)
def test_configs_may_differ_in_rounding_and_layout_only(checked, how, dtype, expected):
    def script():
        x = gpu(4, 256, dtype=dtype)
        x = x - x.mean(1, keepdim=True) if (how, dtype) == ("rows", torch.float32) else x  # the sums are all rounding
        tune(total)[blocks if "slot" in how else (4,)](x, zeros(16), 256, how)

    expect(checked(script), expected)


def test_a_grid_that_suits_one_config_only(checked):
    def script():
        tune(update)[(2,)](gpu(200), 100, "other half")

    assert "BLOCK=16" in assert_finds(checked(script), "autotune", "error", "x + n + i").example


@triton.jit
def split(x, out, n, BLOCK: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    if BLOCK == 64:
        tl.store(out, part)
    else:
        tl.atomic_add(out, part)


def test_only_a_later_config_accumulates(checked):
    report = checked(lambda: tune(split)[blocks](gpu(64), zeros(1), 64))
    assert "reset_to_zero" in assert_finds(report, "autotune", "error", "atomic_add").advice
    assert_clean(checked(lambda: tune(split, reset_to_zero=["out"])[blocks](gpu(64), empty(1), 64)))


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

    assert_clean(checked(script))
