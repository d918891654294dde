"""Seventeen scripts written after public bug reports. Each expect.json is model-labelled, and names its source."""

import contextlib
import json
import re
import runpy
import subprocess
import sys

import pytest
from support import assert_clean

import corpus
import tilescope

CASES = corpus.cases("faults")
ERRORS = {
    "merge_partial_attention": 2e-3,
    "rmsnorm_half": 4e-3,
    "packed_cumsum_grad": 2e-4,
    "block_dequant_latent": 1e-3,
}  # float16, or long sums


def run(case, script, capsys):
    large = "--large" in case.expected.get("flags", ())
    with tilescope.checking(arch="sm90", large=large) as report, contextlib.suppress(RuntimeError):
        runpy.run_path(str(script), run_name="__main__")
    printed = re.search(r"max error: (\S+)", capsys.readouterr().out)  # not after a launch that a GPU refuses
    return report, float(printed[1] if printed else "nan")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_bug_is_named_once(case, capsys):
    expected = case.expected
    report, _ = run(case, case.bug, capsys)
    (finding,) = report.findings
    assert finding.kind == expected["kind"] and finding.line in expected["lines"] and not report.unchecked
    assert finding.example and finding.advice and finding.count > 0
    assert tilescope.Report.from_json(json.loads(json.dumps(report.to_json()))) == report
    assert ("<img" in report._repr_html_()) == (finding.picture is not None)
    assert finding.picture or finding.kind in ("broadcast", "launch", "autotune") or "flags" in expected


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_fix_is_clean_and_right(case, capsys):
    report, error = run(case, case.fixed, capsys)
    assert_clean(report)
    assert error <= ERRORS.get(case.name, 3e-5)


def test_a_huge_tensor_costs_only_what_is_touched():
    script = corpus.case("faults/state_pool_step").fixed
    peak = "print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"
    code = f"from tilescope.cli import main; assert main(['check', {str(script)!r}]) == 0; {peak}"
    kilobytes = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()[
        -1
    ]
    assert int(kilobytes) < 1.5e6
