"""Every form of script that we take, and every kind of place that we write to."""

import io
import json
import os
import re
import stat
import subprocess
import sys

import pytest
from support import ADD, ADD_FIXED, ADD_LINE

import tilescope
from tilescope import TilescopeError
from tilescope.cli import _parser
from tilescope.commands.arguments import subject
from tilescope.model.options import Settings
from tilescope.runner.script import run_script
from tilescope.runner.subject import read_script
from tilescope.session.session import Session
from tilescope.util.files import write_atomically

KERNEL, LAUNCH = ADD[: ADD.index("x = torch")], ADD[ADD.index("x = torch") :]
INDENTED = "".join(f"   {line}" for line in ADD.splitlines(keepends=True))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(script):
    session = Session(Settings(arch="sm90"))
    run_script(session, script, (), lambda: 2)
    return session.report


def places(report):
    assert not report.unchecked, str(report)
    assert all("tl.load" in finding.code for finding in report.findings)
    return [(finding.file, finding.line) for finding in report.findings]


def notebook(*cells):
    cells = [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]
    return json.dumps({"nbformat": 4, "cells": [{"cell_type": "markdown", "source": "# Title"}, *cells]})


@pytest.mark.quick
@pytest.mark.parametrize(
    "text, above",
    [
        (f"```python\n{ADD}```", 1),
        (f"```\n{ADD}", 1),
        (f"{ADD}```\nThat's all.\n", 0),
        (f"It's this:\n\n~~~py\n{KERNEL}~~~\nThen:\n```\n{LAUNCH}```\n```\ntensor([1., 2.])\n```\n", 3),
        (f"```sh\npip install x\n```\n1. Run:\n   ```Python\n{INDENTED}   ```\n".replace("\n", "\r\n"), 5),
        (f"```python\n!pip install triton\n{ADD}```\n```\nTraceback (most recent call last):\nx = 1\n```", 2),
        (f'"""\n```python\nraise SystemExit(1)\n```\n"""\n{ADD}', 5),
        ("```python\n" + ADD.replace("double[(2,)]", "def test_it():\n    double[(2,)]") + "```", 1),
        ("```python\n" + ADD.replace("    ", "\xa0 \xa0 ") + "```", 1),
    ],
    ids=["one block", "unclosed", "unopened", "several", "in a list", "traceback", "docstring", "tests", "nbsp"],
)
def test_fences_keep_the_lines_numbers(tmp_path, text, above):
    (tmp_path / "a.md").write_bytes(text.encode())
    assert places(run("a.md")) == [("a.md", ADD_LINE + above)]


@pytest.mark.quick
def test_a_notebook_names_the_cell(tmp_path):
    first = "%matplotlib inline\n!pip install \\\n  triton\n%env SOME_SIZE=3\nlen?\nn = (7\n% 4)\nassert n == 3"
    last = "%%time\nimport os\nassert os.environ.pop('SOME_SIZE') == '3'\n" + LAUNCH.replace("dou", "%timeit -n 2 dou")
    (tmp_path / "a.ipynb").write_text(notebook(first, KERNEL, last))
    assert places(run("a.ipynb")) == [("a.ipynb, cell 3", ADD_LINE)]


@pytest.mark.parametrize("magic", ["%run other.py", "!python other.py", "%%bash\npython other.py"])
def test_a_magic_that_might_launch_is_unchecked(tmp_path, magic):
    (tmp_path / "a.ipynb").write_text(notebook(ADD_FIXED, magic))
    (entry,) = run("a.ipynb").unchecked
    assert (entry.file, entry.line) == ("a.ipynb, cell 3", 1) and "was not run" in entry.reason


def test_standard_input(monkeypatch):
    for above in (0, 2):  # the second must not see the first's lines
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(("\n" * above + ADD).encode())))
        assert places(run("-")) == [("<stdin>", ADD_LINE + above)]


def test_a_module(tmp_path):
    (package := tmp_path / "some_package").mkdir()
    (package / "__init__.py").write_text("import torch\nassert torch.cuda.is_available()")
    (package / "kernels.py").write_text(KERNEL)
    (package / "__main__.py").write_text(f"from .kernels import *\n{LAUNCH}")
    assert places(run("-m some_package")) == [("some_package/kernels.py", ADD_LINE)]


@pytest.mark.quick
@pytest.mark.parametrize(
    "name, text, words",
    [
        ("a.md", "Hi\n```python\nx = 1\ndef (\n```", "a.md:4: syntax error"),
        ("a.md", "```sh\nls -l /\n```", "no Python in them"),
        ("a.ipynb", "{", "as a notebook"),
        ("a.ipynb", "[]", "no list of cells"),
        ("a.ipynb", notebook("x = 1\ndef ("), "a.ipynb, cell 2:2: syntax error"),
        ("-m absent.module", "", "no module named absent.module"),
        ("-m email", "", "no __main__.py"),
    ],
)
def test_bad_input(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(TilescopeError, match=words):
        read_script(name)


@pytest.mark.quick
def test_a_node_id_is_split_at_its_file(tmp_path):
    (tmp_path / "a.py").write_text("x = 1")
    script = read_script("a.py::Suite::test_it[a::b]")
    assert (script.path, script.node) == (tmp_path / "a.py", "Suite::test_it[a::b]")


def test_our_option_after_the_script(tmp_path, capsys):
    (tmp_path / "a.py").write_text("own = '--arch'")
    subject(_parser().parse_args(["check", "a.py", "--json=r.json", "--arch", "x", "--size"]))
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines()] == ["--json"]
    with pytest.raises(SystemExit):
        _parser().parse_args(["reduce", "a.py", "-o", "small.py"])
    assert "Options go before the script" in capsys.readouterr().err


@pytest.mark.quick
def test_writing_keeps_links_permissions_and_pipes(tmp_path):
    real, link, pipe = tmp_path / "real", tmp_path / "link", tmp_path / "pipe"
    link.symlink_to("real")
    write_atomically(link, "old")
    real.chmod(0o640)
    write_atomically(link, "new")
    assert link.is_symlink() and real.read_text() == "new" and stat.S_IMODE(real.stat().st_mode) == 0o640
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_atomically(pipe, "through")
        assert reader.read() == "through" and pipe.is_fifo()
    with real.open("a") as file:
        write_atomically(f"/dev/fd/{file.fileno()}", " and more")
    assert real.read_text() == "new and more"


def test_a_sweep_from_standard_input_to_standard_output():
    command = [sys.executable, "-m", "tilescope", "sweep", "--triton", "3.6.0", "--json", "/dev/stdout", "-"]
    done = subprocess.run(command, input=f"```python\n{ADD}```", capture_output=True, text=True)
    (finding,) = json.loads(done.stdout)["runs"][0]["findings"]
    assert (finding["file"], finding["line"]) == ("<stdin>", ADD_LINE + 1)


def test_a_missing_triton_is_named():
    code = "import sys; sys.modules['triton'] = None; from tilescope.cli import main; sys.exit(main(['check', '-']))"
    done = subprocess.run([sys.executable, "-c", code], input=ADD, capture_output=True, text=True)
    assert done.returncode == 2 and done.stderr.startswith("tilescope: Triton is not installed")
    code = "import sys; sys.modules['triton'] = None; from tilescope.report import source"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "TilescopeError: Triton is not installed" in done.stderr


def test_the_plugin_loads_nothing_heavy():
    code = "import sys, tilescope.pytest_plugin; print({'torch', 'numpy', 'triton', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


TESTS = """\
import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def variance(x, out, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * n + i, mask=i < n, other=0.0)
    centred = values - tl.sum(values) / n
    tl.store(out + row, tl.sum(centred * centred) / n)


@pytest.mark.parametrize("rows, n", [(32, 1024), (32, 1000)])
def test_variance(rows, n):
    x, out = torch.randn(rows, n, device="cuda") + 1, torch.empty(rows, device="cuda")
    variance[(rows,)](x, out, n, BLOCK=triton.next_power_of_2(n))
    torch.testing.assert_close(out, x.var(1, correction=0))
"""
FAILING = "test_norms.py::test_variance[32-1000]"


def test_a_node_id_selects_its_test_whatever_the_project_adds_to_pytest(cli, tmp_path):
    (tmp_path / "test_norms.py").write_text(TESTS)
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --tilescope -n 2 --strict-markers\n")
    done = cli("check", FAILING.replace("1000", "1024"))
    assert done.returncode == 0 and "1 launch " in done.text


def test_explain_takes_the_command_that_pytest_prints(cli, tmp_path):
    (tmp_path / "test_norms.py").write_text(TESTS)
    done = subprocess.run([sys.executable, "-m", "pytest", "--tilescope"], cwd=tmp_path, capture_output=True, text=True)
    assert f"`tilescope explain '{FAILING}'`" in done.stdout
    assert "suspect 1: test_norms.py:12" in cli("explain", FAILING).text


def test_explain_edits_the_cells_of_a_notebook(tmp_path):
    kernel, _, test = TESTS.partition("@pytest.mark")
    cells = [kernel, test.partition("\n")[2], "test_variance(8, 1000)"]
    notebook = {"nbformat": 4, "cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    (tmp_path / "work.ipynb").write_text(json.dumps(notebook))
    first = tilescope.explain(tmp_path / "work.ipynb").suspects[0]
    assert first.file.endswith("work.ipynb, cell 1") and first.line == 12 and first.patch and "centred" in first.code


@pytest.mark.slow
def test_the_other_commands_take_a_node_id(cli, tmp_path):
    (tmp_path / "test_norms.py").write_text(TESTS)
    assert "mismatch" in cli("sweep", "--triton", "3.6.0", FAILING).text
    assert "32 ->" in cli("reduce", "-o", "small.py", FAILING).text
    test = re.search(r"The test that fails is (.*)\.", (tmp_path / "small.py").read_text())[1]
    assert test != FAILING.partition("::")[2] and cli("check", f"small.py::{test}").returncode == 1
    assert cli("new", "-o", "case", FAILING).returncode == 1
    assert "test_norms.py:12" in (tmp_path / "case/investigation.html").read_text()
