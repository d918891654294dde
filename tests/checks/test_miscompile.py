"""miscompile: public miscompiles are named with their pass, and what the compiler may do is no alarm."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, gpu, zeros

import corpus
import tilescope
from tilescope.model.options import Settings
from tilescope.runner.script import run_script
from tilescope.session.session import Session

CASES = corpus.cases("miscompiles")


def check(script):
    session = Session(Settings("3.6.0", "sm90"))
    run_script(session, script, [], lambda: 0)
    return session.report


@pytest.mark.parametrize("case", [c for c in CASES if c.expected["level"] in ("ttir", "ttgir")], ids=lambda c: c.name)
def test_the_line_and_the_pass(case, capsys):
    (finding,), expected = check(case.bug).findings, case.expected
    assert (finding.kind, finding.details["stage"]) == ("miscompile", expected["level"])
    assert finding.details["pass"].lower().startswith(expected["pass"].replace("-", ""))
    assert finding.line in expected["lines"] and finding.details["ir"]
    assert float(capsys.readouterr().out.split()[-1]) < 1e-4  # the script got what its source means


@pytest.mark.parametrize("case", [c for c in CASES if c.expected["level"] == "llvm"], ids=lambda c: c.name)
def test_the_line_and_the_instructions(case, capsys):
    (finding,) = check(case.bug).findings
    assert (finding.kind, finding.details["stage"]) == ("miscompile", "ptx") and finding.line in case.expected["lines"]
    assert finding.details["op"] and finding.details["instructions"][0] in str(finding)
    assert float(capsys.readouterr().out.split()[-1]) == 0


def test_of_the_front_ends_faults_one_is_a_broken_promise():
    case = corpus.case("miscompiles/scan_either_way")
    assert [(f.kind, f.line) for f in check(case.bug).findings] == [("promise", case.expected["lines"][0])]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_way_around_is_clean(case):
    assert_clean(check(case.fixed))


@triton.jit
def fold(x, out, steps, MAXIMA: tl.constexpr):
    row, column = tl.program_id(0) * 8 + tl.arange(0, 8), tl.arange(0, 256)
    total = tl.zeros((8,), tl.float32)
    for step in range(steps):
        tile = tl.load(x + (row[:, None] * steps + step) * 256 + column)
        total += tl.max(tile, 1) if MAXIMA else tl.sum(tile, 1)
    tl.store(out + row, total)


def folding(maxima, programs=1, x=None):
    x = torch.randn(8 * programs, 5, 256, generator=torch.Generator().manual_seed(0)) if x is None else x
    return tilescope.Launch.of(fold, (programs,), x, torch.zeros(8 * programs), 5, maxima)


def test_a_reordered_sum_that_cancels_is_no_miscompile():
    x = 1e4 * folding(False).args["x"]
    launch = folding(False, x=x - x.mean((1, 2), keepdim=True))
    source, last = (tilescope.run(launch, "3.6.0", "sm90", stage=s).output("out").values for s in ("source", "ttgir"))
    assert abs(source - last).max() > 0.1 * abs(source).max()
    assert_clean(tilescope.check(launch, triton="3.6.0", arch="sm90"))


@triton.jit
def by_hand(a, b, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
    tl.store(out + tile, tl.sum(tl.load(a + tile)[:, :, None] * tl.load(b + tile)[None, :, :], 1))


def test_a_product_that_silently_becomes_tf32_is_one(checked):
    report = checked(lambda: by_hand[(1,)](gpu(16, 16), gpu(16, 16), zeros(16, 16)), triton="3.6.0")
    assert [(f.kind, f.details["pass"]) for f in report.findings] == [("miscompile", "TritonCombineOps")]


@pytest.mark.parametrize("compiler, programs", [("off", [0, 0]), ("sample", [1, 0]), ("all", [40, 40])])
def test_the_report_says_how_deep_it_went(checked, compiler, programs):
    def twice():
        for _ in range(2):
            fold[(40,)](gpu(320, 5, 256), zeros(320), 5, False)

    report = checked(twice, triton="3.6.0", compiler=compiler)
    assert_clean(report)
    assert [entry["compared"]["programs"] for entry in report.launches] == programs
    assert {entry["compared"]["stage"] for entry in report.launches} == {None if compiler == "off" else "ptx"}


def test_run_takes_any_pass():
    def result(stage):
        return tilescope.run(folding(True), "3.6.0", "sm90", stage=stage).output("out").values

    assert (result("TritonGPUCoalesce") == result("source")).all()
    assert (result("TritonGPUOptimizeThreadLocality") != result("source")).all()
    with pytest.raises(tilescope.TilescopeError, match="TritonGPUCoalesce"):
        result("NoSuchPass")
