"""`explain`, on slips planted here. Public bugs are scored by `make explain`."""

import ast
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from bs4 import BeautifulSoup
from support import slow

import corpus
import tilescope
from tilescope.commands.explain.fitness import Fitness
from tilescope.commands.explain.host_mutations import HostMutations
from tilescope.commands.explain.kernel_mutations import KernelMutations
from tilescope.commands.explain.mutants import Family, Source
from tilescope.commands.explain.observations import Call, Caller, Tensor
from tilescope.commands.explain.roles import kind_of_argument
from tilescope.model.comparison import Comparison

KERNEL = """\
import torch
import triton
import triton.language as tl


@triton.jit
def row_max(x, out, width, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * width + column, mask=column < width, other=0.0)
    tl.store(out + row, tl.max(values))


def maxima(x):
    out = x.new_empty(len(x))
    row_max[(len(x),)](x, out, x.shape[1], BLOCK=16)
    return out
"""
RIGHT = KERNEL.replace("other=0.0", 'other=float("-inf")')
INPUT = '\n\nx = torch.randn(40, 11, device="cuda") - 2\n'
ASSERTS = INPUT + "torch.testing.assert_close(maxima(x), x.amax(1), atol=1e-5, rtol=0)\n"
PRODUCT = """\
import torch
import triton
import triton.language as tl


@triton.jit
def square(x, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(out + at, tl.dot(tl.load(x + at), tl.load(x + at)))


x, out = torch.randn(2, 32, 32, device="cuda")
square[(1,)](x, out := out.clone())
print((out - x @ x).abs().max())
"""


def explained(folder, text, **settings):
    (folder / "case.py").write_text(text)
    return tilescope.explain(folder / "case.py", arch="sm90", **settings)


def test_a_kernel_in_a_module_gets_a_patch_that_applies(cli, tmp_path):
    (tmp_path / "rows.py").write_text(KERNEL)
    keeps = 'open("kept.txt", "a").write("once")\n'
    (tmp_path / "case.py").write_text("import torch\nfrom rows import maxima\n" + keeps + ASSERTS)
    done = cli("explain", "--json", "out.json", "case.py")
    saved = json.loads((tmp_path / "out.json").read_text())
    first = saved["suspects"][0]
    assert done.returncode == 1 and "suspect 1: rows.py:9" in done.stdout
    assert saved["schema"] == 1 and [finding["kind"] for finding in saved["findings"]] == ["mismatch"]
    assert set(first) == {"file", "line", "evidence", "patch"} and (first["file"], first["line"]) == ("rows.py", 9)
    assert (tmp_path / "rows.py").read_text() == KERNEL and not (tmp_path / "kept.txt").exists()
    subprocess.run(["git", "apply", "-p0"], input=first["patch"], text=True, cwd=tmp_path, check=True)
    assert cli("check", "case.py").returncode == 0


@pytest.mark.parametrize(
    "text, words",
    [
        slow(RIGHT + ASSERTS, "passes"),
        (RIGHT + INPUT + "print((maxima(x) - x.amax(1)).abs().max())\n", "passes"),
        (KERNEL + INPUT + "assert (maxima(x) - x.amax(1)).abs().max() < 10\n", "passes"),  # its own bound decides
        slow(PRODUCT, "passes"),
        (KERNEL + INPUT + "maxima(x)\n", "does not compare"),
    ],
    ids=["asserts", "prints", "tolerant", "tf32", "no comparison"],
)
def test_nothing_to_explain(tmp_path, text, words):
    result = explained(tmp_path, text)
    assert not result.suspects and words in result.summary and result.report.exit_status() == 0


def test_a_proved_error_is_the_first_suspect(tmp_path):
    result = explained(tmp_path, KERNEL.replace(", mask=column < width, other=0.0", "") + ASSERTS)
    assert result.suspects[0].line == 9 and "error[out-of-bounds]" in result.suspects[0].evidence


def test_a_printed_error_keeps_its_status_and_a_layout_is_blamed_on_the_load():
    result = tilescope.explain(corpus.case("wrong_answers/attention_delta_strides").bug, arch="sm90")
    first = result.suspects[0]
    assert result.report.exit_status() == 0 and first.line == 18 and "contiguous copy of `grad`" in first.evidence
    assert result.mended.passes and not result.comparison.passes


def test_rounding_is_followed_through_a_buffer(tmp_path):
    text = """\
import torch
import triton
import triton.language as tl


@triton.jit
def shift(x, between, by):
    i = tl.arange(0, 64)
    tl.store(between + i, tl.load(x + i) + by)


@triton.jit
def shift_back(between, out, by):
    i = tl.arange(0, 64)
    tl.store(out + i, tl.load(between + i).to(tl.float32) - by)


x = torch.rand(64, device="cuda")
between, out = x.clone().half(), x * 0
shift[(1,)](x, between, 30.0)
shift_back[(1,)](between, out, 30.0)
torch.testing.assert_close(out, x, atol=1e-4, rtol=0)
"""
    result = explained(tmp_path, text)
    answers = {each.question: each.answer for each in result.questions}
    assert answers[Family.PRECISION.value].startswith("Yes")
    assert result.suspects[0].line == 9 and "float64" in result.suspects[0].evidence


def test_a_timeout_ends_a_script_that_never_does(tmp_path):
    result = explained(tmp_path, "import time\nwhile True:\n    time.sleep(1)\n", timeout=1)
    assert not result.finished and not result.suspects and result.report.exit_status() == 2
    with pytest.raises(tilescope.TilescopeError, match="positive"):
        tilescope.explain(tmp_path / "case.py", timeout=0)


def compared(actual, expected):
    return [Comparison(("a.py", 1), [], np.array(actual, float), np.array(expected, float), "float32", (0, 1e-3))]


@pytest.mark.quick
def test_an_experiment_cannot_win_by_cheating():
    fitness = Fitness(compared([1, 2, 9], [1, 2, 3]))
    assert fitness.measure(compared([1, 2, 3], [1, 2, 3]), passes=True).passes
    assert fitness.measure(compared([1, 2, 9], [1, 2, 9]), passes=True) is None  # it changed the reference
    assert not fitness.measure(compared([1, 2, 9], [1, 2, 3]), passes=True).passes  # or the tolerance
    assert fitness.measure(compared([0, 0, 0], [1, 2, 3]), passes=False).progress < 0


@pytest.mark.parametrize(
    "line",
    [
        "y = tl.where((i)[:, None] < (n + 1), tl.abs(*rest), (tl.exp)(v))",
        "y = tl.cumsum(input=v) + tl.sum(*rest) + tl.dot(*rest, v) + tl.dot(f().to(dtype=t), v)",
        "y = tl.load(*rest) + tl.maximum(*rest, 1) + tl.cdiv(*rest, n)",
        "y = n * (z := n) + (n == (not n)) + (0 < i < n)",
        "y = f(x, x[: len(x)], x[(n + 1) :, 0])",
    ],
)
def test_the_rules_cope_with_unusual_code(line):
    start = "def k(x, n):\n    i = tl.arange(0, 4)\n    j = i + 4\n    v = tl.load(x + i)\n"
    source, values = Source(f"{start}    {line}\n"), {"x": Tensor((4, 4), (4, 1), "float16", True, 0), "n": 4}
    scope, caller = {name: kind_of_argument(value) for name, value in values.items()}, Caller(("", 5), values)
    in_kernel = KernelMutations(source, source.tree.body[0], scope, narrow=True)
    on_host = HostMutations(source, caller, Call("k", [], values, frozenset(), [caller]), compares=False)
    assert all(any(mutant.place[1] == 5 for mutant in mutants) for mutants in (in_kernel, on_host))


@pytest.mark.slow
def test_the_page_tells_of_a_printed_error_in_a_module(cli, tmp_path):
    (tmp_path / "rows.py").write_text(KERNEL)
    prints = "print((maxima(x) - x.amax(1)).abs().max())\n"
    (tmp_path / "case.py").write_text("import torch\nfrom rows import maxima\ntorch.manual_seed(0)" + INPUT + prints)
    done = cli("new", "-o", "page", "case.py")
    page = BeautifulSoup((tmp_path / "page" / "investigation.html").read_text(), "html.parser")
    assert done.returncode == 0 and "Wrong answer" in done.stdout
    assert "The likely fault is at rows.py:9" in page.header.get_text() and "No finding" not in page.get_text()
    assert "def row_max" in page.main.get_text() and "Is it rounding? No" in page.main.get_text()
    before, after = (image["alt"] for image in page.main.find_all("img"))
    assert "of 40 elements are off" in before and "With the edit: at most 0" in after


@pytest.mark.slow
def test_an_interrupted_page_keeps_what_is_known(tmp_path):
    """The script waits when the notebook reruns it, so the interrupt finds it there on any machine."""
    waits = f"""
import os, time
if os.path.exists({str(tmp_path / "once")!r}):
    os.mkdir({str(tmp_path / "twice")!r})
    time.sleep(3600)
os.mkdir({str(tmp_path / "once")!r})
"""
    (tmp_path / "case.py").write_text(KERNEL + waits + ASSERTS)
    command = [sys.executable, "-m", "tilescope", "new", "--no-isolation", "-o", "page", "case.py"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as running:
        while not (tmp_path / "twice").exists() and running.poll() is None:
            time.sleep(0.1)
        running.send_signal(signal.SIGINT)
        said = running.communicate()[1]
    assert running.returncode == 130 and "unfinished" in said and "Traceback" not in said, said
    page = BeautifulSoup((tmp_path / "page" / "investigation.html").read_text(), "html.parser")
    assert "Wrong answer" in page.header.get_text() and "Interrupted before" in page.main.get_text()
    assert len(page.main.find_all("img")) == 1


@pytest.mark.slow
def test_an_option_that_another_call_passes(tmp_path):
    text = RIGHT.replace("def maxima(x):", "def maxima(x, sign=1):").replace("return out", "return out * sign")
    text += "\n\ndef lowered(x):\n    return maxima(x)\n" + INPUT + "maxima(x, sign=-1)\n"
    result = explained(tmp_path, text + "torch.testing.assert_close(lowered(x), -x.amax(1))\n")
    assert "`sign=-1` added" in result.suspects[0].evidence and result.suspects[0].code == "return maxima(x)"


@pytest.mark.quick
def test_an_edit_says_which_of_two_equal_texts_it_replaces():
    source = Source("y = x * x + x2\n", "a.py")
    first, second, other = sorted((n for n in ast.walk(source.tree.body[0].value) if hasattr(n, "id")), key=source.span)
    words = [source.swap(node, "z", Family.FORMULA, 1).words for node in (first, second, other)]
    assert words == ["`z` in place of the first `x`", "`z` in place of the second `x`", "`z` in place of `x2`"]
