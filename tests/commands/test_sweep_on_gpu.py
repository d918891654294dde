"""A sweep's comparison with the GPU. A stand-in for the driver executes the PTX on the CPU, and spoils the result."""

import dataclasses

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, gpu, zeros

import tilescope
from tilescope.commands.run import stored
from tilescope.commands.sweep import command, on_gpu
from tilescope.gpu import driver
from tilescope.model.options import Limits
from tilescope.runner.jobs import Job
from tilescope.session.session import Session
from tilescope.toolchain import environment
from tilescope.toolchain.compiler import compile


@triton.jit
def scores(x, y, out, best, ATOMIC: tl.constexpr):
    rows, columns = tl.arange(0, 64), tl.arange(0, 32)
    product = tl.dot(tl.load(x + rows[:, None] * 32 + columns), tl.load(y + columns[:, None] * 32 + columns))
    tl.store(best + rows, tl.argmax(product, 1))
    if ATOMIC:
        tl.atomic_add(out + rows[:, None] * 32 + columns, tl.exp(product / 16))
    else:
        tl.store(out + rows[:, None] * 32 + columns, tl.exp(product / 16))


@triton.jit
def doubled(x, out):
    lanes = tl.arange(0, 128)
    tl.store(out + lanes, tl.load(x + lanes) * 2.0)


@triton.jit
def tickets(counter, out):
    tl.store(out + tl.program_id(0), tl.atomic_add(counter, 1))


def scoring(dtype=torch.float16, atomic=False):
    x, y = gpu(64, 32, dtype=dtype), gpu(32, 32, dtype=dtype)
    scores[(1,)](x, y, zeros(64, 32), zeros(64, dtype=torch.int32), atomic)


def doubling():
    doubled[(1,)](gpu(128), zeros(128))


@pytest.fixture
def swept(checked, monkeypatch):
    def run(script, spoil, cured=True):
        def launches(launch, release):
            tensors = stored(launch, compile(launch, release, "sm90"), "ptx", "earliest", Limits())
            if not (cured and "DISABLE_PTXAS_OPT" in environment.knobs()):
                spoil(tensors)
            yield tensors

        def attached():
            Session.active.plugins.append(plugin := on_gpu.GpuComparison(Session.active))
            script()
            result = plugin.result()
            assert "skipped" not in result and result["error"] > 0

        monkeypatch.setattr(driver, "describe", lambda: {"gpu": "a stand-in"})
        monkeypatch.setattr(driver, "launches", launches)
        return checked(attached, compiler="off")

    return run


def blame(report, kernel):
    details = assert_finds(report, "miscompile", "error", kernel).details
    assert details["stage"] == "ptx"
    return details["suspect"], details["unoptimised"]


@pytest.mark.parametrize("atomic", [False, True])
def test_one_element_that_is_off_by_a_thousandth_is_laid_to_ptxas(swept, atomic):
    report = swept(lambda: scoring(atomic=atomic), lambda tensors: tensors["out"][3, 5].mul_(1.001))
    assert blame(report, "scores") == ("ptxas", "right")
    assert report.findings[0].details["index"] == [3, 5] and "-O0" in report.findings[0].message


def test_a_wrong_argmax_that_survives_o0_leaves_the_hardware_too(swept):
    report = swept(scoring, lambda tensors: tensors["best"][7].add_(1), cured=False)
    assert blame(report, "scores") == ("ptxas or hardware", "wrong")


@pytest.mark.parametrize(("dtype", "error"), [(torch.float16, 1e-6), (torch.float8_e4m3fn, 2e-4)])
def test_what_approximations_and_tensor_cores_explain_is_no_finding(swept, dtype, error):
    assert_clean(swept(lambda: scoring(dtype), lambda tensors: tensors["out"].mul_(1 + error)))


def test_an_exact_kernel_gets_no_such_leeway(swept):
    assert blame(swept(doubling, lambda tensors: tensors["out"].mul_(1 + 1e-6)), "doubled") == ("ptxas", "right")


def test_tickets_may_be_drawn_in_any_order(swept):
    def script():
        tickets[(4,)](zeros(1, dtype=torch.int32), zeros(4, dtype=torch.int32))

    assert_clean(swept(script, lambda tensors: tensors["out"].copy_(tensors["out"].flip(0))))


def test_wrong_ptx_is_laid_to_the_lowering(swept, monkeypatch):
    def lowered(*args, **options):
        compiled = compile(*args, **options)
        ptx = compiled.stages["ptx"].replace("add.f32", "sub.f32").replace("0f40000000", "0f00000000")
        return dataclasses.replace(compiled, stages={**compiled.stages, "ptx": ptx})

    monkeypatch.setattr(on_gpu, "compile", lowered)
    assert blame(swept(doubling, lambda tensors: tensors["out"].zero_()), "doubled") == ("lowering", None)


def test_without_the_ptx_only_gross_errors_count_and_the_lowering_is_not_cleared(swept, monkeypatch):
    monkeypatch.setattr("tilescope.checks.miscompile.on_gpu._BUDGET", 0)
    assert_clean(swept(doubling, lambda tensors: tensors["out"].mul_(1.001)))
    report = swept(doubling, lambda tensors: tensors["out"].neg_())
    assert blame(report, "doubled") == ("lowering, ptxas or hardware", "right")
    assert "the lowering is not cleared" in report.findings[0].message


def test_a_sweep_says_why_the_gpu_did_not_run_it(monkeypatch, tmp_path):
    job = Job(
        tilescope.Report("3.6.0", "sm90"), results={on_gpu.GpuComparison: {"skipped": "it might fault or hang there"}}
    )
    monkeypatch.setattr(command, "run_job", lambda *args: job)
    (tmp_path / "script.py").write_text("import triton")
    (cell,) = tilescope.sweep(tmp_path / "script.py", triton=["3.6.0"]).cells
    assert cell.detail == "not run on the GPU: it might fault or hang there" and cell.gpu_errors is None
