"""`explain` on what real code brings: other shapes, several kernels, slow runs, odd inputs and compiled models."""

import subprocess
import sys

import numpy as np
import pytest

import corpus
import tilescope
from tilescope.commands.explain import search
from tilescope.commands.explain.clues import Input, clues
from tilescope.commands.explain.mutants import Family

START = "import torch\nimport triton\nimport triton.language as tl\n\n\n"
SHIFT = (
    START
    + """\
@triton.jit
def shift(x, table, out, T, D: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, D)
    at = row % T
    tl.store(out + row * D + i, tl.load(x + row * D + i) + tl.load(table + at * D + i))


def shifted(x, table):
    out = torch.empty_like(x)
    shift[(x.shape[0] * x.shape[1],)](x, table, out, x.shape[1], x.shape[2])
    return out


B, T = 3, 5
x, table = torch.randn(B, T, 8, device="cuda"), torch.randn(B, T, 8, device="cuda")
torch.testing.assert_close(shifted(x, table), x + table)
"""
)
LIBRARY = (
    START
    + """\
@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])
@triton.jit
def forward(x, y, N: tl.constexpr):
    at = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(y + at, tl.load(x + at) * tl.load(x + at))


@triton.jit
def backward(x, dy, dx, rows, share, N: tl.constexpr):
    first = tl.program_id(0) * share
    for row in range(first, tl.minimum(first + share, rows)):
        at = row * N + tl.arange(0, N)
        tl.store(dx + at, 2 * tl.load(x + at) * tl.load(dy + at))


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        forward[(len(x),)](x, y := torch.empty_like(x), x.shape[1])
        return y

    @staticmethod
    def backward(ctx, dy):
        (x,) = ctx.saved_tensors
        dx, rows = torch.empty_like(x), len(x)
        backward[(4,)](x, dy, dx, rows, rows // 4, x.shape[1])
        return dx
"""
)
TEST = """\
import pytest
import torch
from squares import Square


@pytest.mark.parametrize("rows", [8, 22])
def test_gradient(rows):
    x, dy = torch.randn(rows, 16, device="cuda", requires_grad=True), torch.randn(rows, 16, device="cuda")
    torch.testing.assert_close(torch.autograd.grad(Square.apply(x), x, dy)[0], 2 * x * dy)
"""
MODEL = """\
import torch


def model(x, w, bias):
    h = torch.relu(x @ w) @ w
    h = h * 2
    shifted = (h + bias).half()
    out = (shifted.float() - bias).tanh()
    return (out @ w).sin()


x, w = torch.randn(8, 32, device="cuda"), torch.randn(32, 32, device="cuda") / 8
bias = torch.full((32,), 500.0, device="cuda")
torch.testing.assert_close(torch.compile(model)(x, w, bias), model(x, w, bias), atol=1e-3, rtol=1e-3)
"""


def explained(folder, text, **settings):
    (folder / "case.py").write_text(text)
    return tilescope.explain(folder / "case.py", arch="sm90", **settings)


def sentences(values, wrong, read=None):
    return [clue.sentence for clue in clues([Input("x", values, [("a.py", 1)], read)], wrong)]


@pytest.mark.quick
def test_clues_name_what_the_wrong_rows_share():
    values, wrong = np.random.default_rng(0).normal(size=(5, 32)), np.zeros((20, 8), bool)
    wrong[[3, 9], 1:] = True
    assert sentences(values, wrong) == []
    values[0, 25] = values[2, 8] = np.nan
    assert sentences(values, wrong) == ["`x` holds a NaN in each of the 2 wrong rows, and in none of the 18 right ones"]
    values[4, 0] = np.nan  # in a row that is right
    assert sentences(values, wrong) == []
    labels, wrong = np.arange(40.0), np.arange(40) % 10 == 3
    labels[wrong] = -100
    assert sentences(labels, wrong) == ["`x` is -100 in each of the 4 wrong elements, and in none of the 36 right ones"]


@pytest.mark.quick
@pytest.mark.parametrize(
    "index, words",
    [
        (np.s_[0, :4], "`x[0, :4]`: 4"),
        (np.s_[2:, ::2], "`x[2:, ::2]`: 8"),
        (np.s_[[0, 1], [0, 5]], "`x` in part: 2"),
    ],
)
def test_clues_name_the_part_that_was_read(index, words):
    read = np.zeros((4, 8), bool)
    read[index] = True
    assert sentences(np.ones((4, 8)), None, read) == [
        f"the kernels read only {words} of the 32 elements of shape [4, 8]"
    ]


@pytest.mark.parametrize(
    "name, line, edit, clue",
    [
        ("block_exponent_cast", 15, 'float("nan")', "`x_ptr` holds a NaN in each of the 2 wrong rows"),
        ("unreduced_loss_grad", 26, "tl.load(up_ptr + row)", "the kernels read only `up_ptr[0]`: 1 of the 24"),
    ],
)
def test_an_odd_input_is_named_and_mended(name, line, edit, clue):
    result = tilescope.explain(corpus.case(f"harder/{name}").bug, arch="sm90", timeout=600)
    (suspect,) = result.suspects
    assert suspect.line == line and edit in suspect.patch and result.clues[0].startswith(clue)


@pytest.mark.slow
def test_a_function_still_works_in_place_with_its_patch(tmp_path):
    text = corpus.case("harder/min_p_filter").bug.read_text()
    patches = {suspect.patch for suspect in explained(tmp_path, text, timeout=600).suspects}
    (patch,) = patches
    in_place = text.replace("out = min_p_(logits, p).softmax(1)", "min_p_(logits, p); out = logits.softmax(1)")
    (tmp_path / "case.py").write_text(in_place)
    subprocess.run(["patch", "case.py"], input=patch, text=True, cwd=tmp_path, check=True)
    assert subprocess.run([sys.executable, "-m", "tilescope", "check", "case.py"], cwd=tmp_path).returncode == 0


def test_an_edit_that_fits_one_shape_is_not_offered_and_the_rest_is_counted(tmp_path, monkeypatch):
    """The search is given one edit, so that what it leaves untried does not depend on the clock."""

    def one_edit(self):
        self._launches = ""
        self._try([mutant for mutant in self._mutants if mutant.words == "`row` in place of `row % T`"][:1])

    monkeypatch.setattr(search.Search, "run", one_edit)
    result = explained(tmp_path, SHIFT)
    first, untried = result.suspects[0], sum(result.untried.values())
    assert first.line == 9 and not any(suspect.patch for suspect in result.suspects)
    assert "fits this input only" in first.evidence and "fails with 1 in place of `B`" in first.evidence
    assert result.clues[0] == "`table` goes unread in each of the 80 wrong elements, and in none of the 40 right ones"
    assert f"stopped with {untried} edits untried; `--timeout" in result.summary
    assert f"{Family.HOST.value} Not known. ({result.untried[Family.HOST.value]} untried)" in str(result)


def test_a_test_of_an_installed_library(cli, tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    (site / "squares.py").write_text(LIBRARY)
    (tmp_path / "test_it.py").write_text(TEST)
    monkeypatch.setenv("PYTHONPATH", str(site))
    said = cli("explain", "--timeout", "600", "test_it.py::test_gradient[22]").stdout
    assert "suspect 1: squares.py:32" in said and "(rows + 4 - 1) // 4" in said, said
    assert "2 other shapes" in said.replace("\n", " ") and "test_it.py" not in said.partition("suspect 1")[2]


@pytest.mark.slow
def test_a_compiled_model_is_blamed_on_the_rounding_that_its_kernel_skips(tmp_path):
    result = explained(tmp_path, MODEL)
    assert "departs from eager is triton_poi_fused__to_copy_add_mul_sub_tanh_1, in launch 2" in result.summary
    (suspect,) = result.suspects
    assert suspect.code == "shifted = (h + bias).half()" and "eager rounds it to float16" in suspect.evidence


@pytest.mark.slow
def test_a_wrong_reference_is_not_blamed_on_a_generated_kernel(tmp_path):
    result = explained(tmp_path, MODEL.replace(".half()", "").replace("500.0", "0.5").replace("), atol", ") + 1, atol"))
    assert not result.suspects and "No generated kernel was seen to depart" in result.summary


BLOCKS = (
    START
    + """\
@triton.jit
def copy(x, out, N, B: tl.constexpr):
    part = tl.program_id(0)
    source = tl.make_block_ptr(x, (N,), (1,), (part * B,), (B,), (0,))
    target = tl.make_block_ptr(out, (N,), (1,), (0,), (B,), (0,))
    tl.store(target, tl.load(source))


x = torch.randn(64, device="cuda")
copy[(len(x) // 16,)](x, out := torch.empty_like(x), len(x), 16)
torch.testing.assert_close(out, x)
"""
)
TOTALS = (
    START
    + """\
@triton.jit
def sums(x, out, N: tl.constexpr):
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * N + tl.arange(0, N))))


def total(x, mean):
    rows, width = x.shape
    sums[(rows,)](x, out := x.new_empty(rows), width)
    if mean:
        return out.mean()
    return out.sum()


x = torch.rand(6, 32, device="cuda")
torch.testing.assert_close(total(x, True), x.mean())
"""
)


@pytest.mark.parametrize(
    "text, lines, edit",
    [(BLOCKS, [11, 10], "(1,), (part * B,), (B,)"), (TOTALS, [15], "out.mean() / width")],
    ids=["a block that starts at 0", "one branch's scale"],
)
def test_a_fault_away_from_where_it_shows(tmp_path, text, lines, edit):
    suspects = explained(tmp_path, text, timeout=600).suspects[: len(lines)]
    assert [suspect.line for suspect in suspects] == lines
    assert any(line.startswith("+ ") and edit in line for line in suspects[-1].patch.splitlines())
