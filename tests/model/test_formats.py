"""What the released commit wrote still opens, and what it documented still exists."""

import dataclasses
import inspect
import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ADD_LINE

import tilescope
import tilescope.report
from tilescope import Launch, Recordings, Report
from tilescope.commands.new.command import Investigation
from tilescope.commands.reduce.command import Reduction
from tilescope.commands.sweep.results import Sweep
from tilescope.model.outcome import Measured, Outcome
from tilescope.render.notebooks import NotebookRuns
from tilescope.toolchain.compiler import Compiled, Failure

OLD = Path(__file__).parents[1] / "formats/0a924a4"
FAULTS = {("out-of-bounds", 9), ("race", 15), ("uninitialised", 21)}
# Where the manual named an argument by its role, and what that commit's code called it.
CALLED = {
    ("check", "script_or_launch"): "subject",
    ("with_unwritten", "name"): "names",
    ("grid", "frame"): "cells",
    ("source", "kernel"): "subject",
}


def holds(new, old):
    """Fields may be added, but none may go or change."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.quick
def test_the_report_opens_whole():
    report = Report.load(OLD / "report.json")
    assert holds(json.loads(json.dumps(report.to_json())), json.loads((OLD / "report.json").read_text()))
    assert {(f.kind, f.line) for f in report.findings} == FAULTS and report.exit_status() == 1
    assert "<img" in report._repr_html_() and all(kind in str(report) for kind, _ in FAULTS)


def test_the_baseline_and_the_settings_still_apply(cli):
    done = cli("check", OLD.with_name("b2e636c") / "faults.py")
    assert done.returncode == 0 and "accepted" in done.text


def test_the_sweep_opens_and_reruns(tmp_path):
    old = json.loads((OLD / "sweep.json").read_text())
    tilescope.sweep(OLD / "faults.py", triton="3.6.0", arch="sm90", num_warps=[2, 4]).save(tmp_path / "new.json")
    new = json.loads((tmp_path / "new.json").read_text())
    assert new.keys() >= old.keys() and new["schema"] == old["schema"]
    for now, then in zip(new["runs"], old["runs"], strict=True):
        assert now.keys() >= then.keys() and now["options"] == then["options"]
        assert now["findings"][0].keys() >= then["findings"][0].keys()
        assert now["launches"][0].keys() >= then["launches"][0].keys()
        for run in (now, then):
            assert {(f.kind, f.line) for f in Report.from_json(run).findings} == FAULTS


@pytest.mark.quick
def test_the_launch_recording_replays():
    made = runpy.run_path(str(OLD / "recordings/convert.py"))
    outcome = Recordings(OLD / "recordings").run(made["launch"], "3.6.0", keep=1)
    assert outcome.source.startswith("recorded on NVIDIA")
    assert np.array_equal(outcome.output("out").values, made["x"].half().numpy())


def test_the_script_recording_replays():
    run = Recordings(OLD / "recordings").script(OLD / "recordings/null_pointer.py", 15, 16, 32)
    assert run.status == 0 and run.data["gemm_right"] is True and "torch" in run.versions


def test_the_investigation_reruns(tmp_path):
    folder = shutil.copytree(OLD / "investigation", tmp_path / "investigation")
    for made in ("investigation.html", "reduced.py"):
        (folder / made).unlink()
    result = tilescope.verify([folder / "investigation.ipynb"], parameters={"releases": "['3.6.0']"})
    assert not result.failures and (folder / "reduced.py").exists()
    assert f"double.py:{ADD_LINE}" in (folder / "investigation.html").read_text()


def rows():
    """The two tables of names: the module, what the first column names, and the second column."""
    for module, section in re.findall(r"## `([\w.]+)`\n(.*?)(?=\n## )", (OLD / "reference.md").read_text(), re.DOTALL):
        for names, about in re.findall(r"^\| (`.*?) \| (.*) \|$", section.partition("| Cell tag")[0], re.MULTILINE):
            if not names.startswith("`%"):
                yield pytest.param(module, re.findall("`(.*?)`", names), about, id=re.match(r"`([\w.]+)", names)[1])


def results(name):
    """The types whose members a row describes."""
    return {
        "sweep": [Sweep], "reduce": [Reduction], "new": [Investigation], "verify": [NotebookRuns],
        "Launch.of": [Launch], "compile": [Compiled, Failure], "run": [Outcome], "Recordings": [Recordings],
        "Report": [Report], "heatmaps": [Measured],
    }.get(name, [])  # fmt: skip


def assert_takes(function, written):
    """Arguments keep their places. They keep their names too."""
    parameters = inspect.signature(function).parameters
    first, _, keywords = re.sub(r"=[^,]*|\*\*?\w+|\.\.\.", "", written).partition("*")
    open_ended = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    assert open_ended or set(re.findall(r"\w+", keywords)) <= set(parameters)
    for place, name in enumerate(re.findall(r"\w+", first)):
        name = CALLED.get((function.__name__, name), name)
        if not (open_ended and name not in parameters):
            by_keyword = f"{name}=" in written and name in parameters
            assert by_keyword or list(parameters)[place + ("self" in parameters)] == name


@pytest.mark.quick
@pytest.mark.parametrize("module, names, about", list(rows()))
def test_the_reference_still_holds(module, names, about):
    for written in names:
        name, call, arguments = written.partition("(")
        found = tilescope
        for part in f"{module}.{name}".split(".")[1:]:
            found = getattr(found, part)
        if call:
            assert_takes(found, arguments[:-1])
    types = results(names[0].partition("(")[0])
    for member, arguments in re.findall(r"`(?:Report)?\.(\w+)(?:\((.*?)\))?`", about) if types else ():
        fields = {field.name for kind in types if dataclasses.is_dataclass(kind) for field in dataclasses.fields(kind)}
        owner = next((kind for kind in types if hasattr(kind, member)), None)
        assert owner or member in fields, member
        if arguments:
            assert_takes(getattr(owner, member), arguments)
