"""sweep and reduce."""

import json
import os

import pytest
from support import ADD, ADD_FIXED

import corpus
import tilescope
from tilescope.commands.sweep import command
from tilescope.commands.sweep.cells import Cell
from tilescope.commands.sweep.results import Sweep
from tilescope.model.findings import Finding, Unchecked

CHAIN = """\
import torch
import triton
import triton.language as tl


@triton.jit
def chain(state, w, steps):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    weight = tl.load(w + tile)
    bias = tl.sum(weight, 0)[None, :] * 0.1
    for step in range(steps):
        last = tl.load(state + step * 256 + tile)
        tl.store(state + (step + 1) * 256 + tile, tl.dot(last, weight) + bias)
        tl.debug_barrier()


chain[(1,)](torch.randn(5, 16, 16, device="cuda"), torch.randn(16, 16, device="cuda"), 4)
"""


def test_a_sweep_says_where_the_fault_is(cli, tmp_path):
    (tmp_path / "chain.py").write_text(CHAIN)
    flags = ["--triton", "3.3.0,3.1.0,7.0.0", "--num-stages", "2,3", "--json", "runs.json", "--plot", "runs.png"]
    done = cli("sweep", *flags, "chain.py")
    assert done.returncode == 1
    assert (
        "pipeline: last in 3.1.0, gone in 3.3.0; only with three or more stages. 2 of 6 runs could not" in done.stdout
    )
    data = json.loads((tmp_path / "runs.json").read_text())
    hit = [(run["triton"], run["options"]) for run in data["runs"] if run["findings"]]
    assert data["schema"] == 1 and hit == [("3.1.0", {"num_stages": 3, "num_warps": None})]
    assert "unknown Triton release" in data["runs"][-1]["unchecked"][0]["reason"]
    assert (tmp_path / "runs.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.quick
@pytest.mark.parametrize(
    "pattern, words",
    [
        ("..xx", "race: first in 3.3.0."),
        (".x..", "race: only in 3.2.0."),
        (".xx.", "race: first in 3.2.0, last in 3.3.0, gone in 3.4.0."),
        ("x.x.", "race: only in 3.1.0 and 3.3.0."),
        ("xxxx", "race: in every run."),
        ("?xxx", "race: in every run that got that far. 1 of 4 runs could not be fully checked."),
        ("....", "No finding in any run."),
        ("????", "4 of 4 runs could not be fully checked."),
    ],
)
def test_sentences(pattern, words):
    def cell(minor, sign):
        findings, unchecked = [Finding("race", "error", "k", "a.py", 1, "")], [Unchecked("k", "why")]
        report = tilescope.Report("", "", [], findings * (sign == "x"), unchecked * (sign == "?"))
        return Cell(None, f"3.{minor}.0", "sm90", None, None, report)

    assert Sweep([cell(minor, sign) for minor, sign in enumerate(pattern, 1)]).sentence == words


def test_an_interrupted_sweep_resumes(tmp_path, monkeypatch):
    (tmp_path / "a.py").write_text(ADD)
    real, ran = command.run_job, []

    def interrupted_at_the_second(script, arguments, settings, *rest):
        ran.append(settings.options["num_warps"])
        if len(ran) == 2:
            raise KeyboardInterrupt
        return real(script, arguments, settings, *rest)

    monkeypatch.setattr(command, "run_job", interrupted_at_the_second)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0})
    with pytest.raises(KeyboardInterrupt):
        tilescope.sweep(tmp_path / "a.py", triton="3.6.0", num_warps=[2, 4])
    result = tilescope.sweep(tmp_path / "a.py", triton="3.6.0", num_warps=[2, 4])
    assert ran == [2, 4, 4] and result.table.outcome.tolist() == ["out-of-bounds"] * 2


@pytest.mark.slow
def test_a_race_is_reduced_to_a_script_that_stands_alone(tmp_path):
    script = corpus.case("faults/fused_decode_split_v").bug
    before = script.read_bytes()
    reduction = tilescope.reduce(script, output=tmp_path / "small.py")
    assert reduction.finished and reduction.statements[1] <= 3 and script.read_bytes() == before
    imports = [line for line in (tmp_path / "small.py").read_text().splitlines() if "import " in line]
    assert imports == ["import torch", "import triton", "import triton.language as tl"]
    assert [(f.kind, f.severity) for f in tilescope.check(tmp_path / "small.py").findings] == [("race", "error")]


@pytest.mark.slow
def test_a_timeout_leaves_the_best_so_far(tmp_path):
    (tmp_path / "chain.py").write_text(CHAIN)
    reduction = tilescope.reduce(tmp_path / "chain.py", output=tmp_path / "small.py", triton="3.1.0", timeout=12)
    assert (tmp_path / "small.py").read_text() == reduction.script and "def run(num_stages)" in reduction.script
    assert tilescope.check(tmp_path / "small.py", triton="3.1.0").kinds == {"pipeline"}


@pytest.mark.slow
def test_reduce_refuses(cli, tmp_path):
    (tmp_path / "clean.py").write_text(ADD_FIXED)
    (tmp_path / "mine.py").write_text("work")
    for output, words in (("clean.py", "is the script"), ("mine.py", "--force"), ("small.py", "nothing to reduce")):
        done = cli("reduce", "-o", output, "clean.py")
        assert done.returncode == 2 and words in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"clean.py": ADD_FIXED, "mine.py": "work"}


GATHER = """\
import torch
import triton
import triton.language as tl


@triton.jit(debug=True)
def gather(ids, out, n):
    i = tl.arange(0, 2)
    at = tl.load(ids + i)
    tl.device_assert(at % 2 < n, "odd")
    tl.store(out + i, at * 2)


gather[(1,)](torch.tensor([2**60, 2**60 + 1], device="cuda"), torch.empty(2, device="cuda"), 1)
"""


def test_a_failed_assert_is_reduced_with_its_condition_and_its_very_integers(cli, tmp_path):
    (tmp_path / "a.py").write_text(GATHER)
    reduction = tilescope.reduce(tmp_path / "a.py", output=tmp_path / "small.py")
    assert cli("check", "small.py").returncode == 1 and "import tilescope" not in reduction.script
    assert reduction.finding.kind == "promise" and "tl.store" not in reduction.script
    assert '% 2 < 1, "odd")' in reduction.script and str(2**60 + 1) in reduction.script


def test_reduce_names_an_argument_that_no_kernel_can_take(tmp_path):
    (tmp_path / "a.py").write_text(GATHER.replace(", 1)\n", ", [1])\n"))
    with pytest.raises(tilescope.TilescopeError, match="cannot reduce the launch in gather: argument n is a list"):
        tilescope.reduce(tmp_path / "a.py")
