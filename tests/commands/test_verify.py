"""The commands `verify` and `new`."""

import importlib.util
import shutil
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from support import ADD, ADD_FIXED

import tilescope
from tilescope.render import live

ROOT = Path(__file__).parents[2]


def write_notebook(folder, *sources):
    cells = [
        new_markdown_cell("# Title"),
        new_code_cell("n = 1\non = True\nv = '3.1'\nvs = ['a']", metadata={"tags": ["parameters"]}),
    ]
    (folder / "notebooks").mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=[*cells, *map(new_code_cell, sources)]), folder / "notebooks/n.ipynb")
    return [folder / "notebooks/n.ipynb"]


@pytest.mark.parametrize(
    "source, words",
    [
        ("assert n == 2, 'two'", "AssertionError: two"),
        ("import os; os._exit(0)", "the kernel died"),
        ("import sys; sys.exit(0)", "early exit"),
        ("import threading; threading.Event().wait()", "timeout"),
    ],
)
def test_a_failure_names_its_cell_and_spares_the_outputs(tmp_path, source, words):
    (tmp_path / "outputs").mkdir()
    (tmp_path / "outputs/n.html").write_text("earlier")
    # Only a cell that never ends gets a short limit. It is the first to run, so no healthy cell races the clock.
    healthy, limit = ("", 1) if words == "timeout" else ("n = 1", 1800)
    (path,) = write_notebook(tmp_path, healthy, source, "x = 2")
    notebook = nbformat.read(path, 4)
    notebook.cells[1].source = healthy
    nbformat.write(notebook, path)
    (failure,) = tilescope.verify([path], timeout=limit).failures
    assert "n.ipynb, cell 4" in failure and words in failure
    assert [path.read_text() for path in (tmp_path / "outputs").iterdir()] == ["earlier"]


def test_parameters_take_the_type_of_their_default(tmp_path):
    notebooks = write_notebook(tmp_path, "assert (n, on, v, vs) == (7, False, '3.10', ['b', 'c'])")
    assert not tilescope.verify(notebooks, parameters={"n": "7", "on": "false", "v": "3.10", "vs": "b,c"}).failures
    assert sorted(path.name for path in (tmp_path / "outputs").iterdir()) == [
        "index-link.css",
        "index.html",
        "n.html",
        "n.ipynb",
    ]
    for parameters, words in (({"m": "1"}, "cell 2: unknown parameter 'm'"), ({"n": "many"}, "n must be like 1")):
        with pytest.raises(tilescope.TilescopeError, match=words):
            tilescope.verify(notebooks, parameters=parameters)


def test_progress_bars_stay_out_of_the_page(tmp_path):
    bar = "from tqdm import tqdm; list(tqdm([], desc='Fetch' + 'ing', leave=False))"
    assert not tilescope.verify(write_notebook(tmp_path, bar, "import sys; sys.stderr.write('care' + 'ful')")).failures
    page = (tmp_path / "outputs/n.html").read_text()
    assert "Fetching" not in page and "careful" in page


@pytest.mark.slow
def test_a_page_says_at_its_top_when_no_recording_fits(tmp_path):
    notebook = ROOT / "notebooks/05_deepspeed_attention.ipynb"
    assert not tilescope.verify([notebook], output=tmp_path, parameters={"seed": 1}).failures
    page = BeautifulSoup((tmp_path / f"{notebook.stem}.html").read_text(), "html.parser")
    assert "No GPU recording fits" in page.header.get_text()


def edited_copy(tmp_path, notebook, file, old, new):
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks", ignore=shutil.ignore_patterns("__pycache__"))
    path = tmp_path / "notebooks/cases" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    return [tmp_path / "notebooks" / notebook]


@pytest.mark.slow
def test_verify_fails_when_the_bug_is_fixed(tmp_path):
    """With a parameter changed no recording is consulted, so it is an assertion that notices."""
    load = "keys = tl.load(k + head + key[:, None] * H * D"
    fix = "out_of_bounds_tile/attention.py", f"{load})", f"{load}, mask=key[:, None] < N, other=0.0)"
    notebooks = edited_copy(tmp_path, "04_out_of_bounds_tile.ipynb", *fix)
    (failure,) = tilescope.verify(notebooks, parameters={"heads": 2}).failures
    assert "assert found ==" in failure and not (tmp_path / "outputs").exists()


def test_verify_fails_when_a_recording_is_stale(tmp_path):
    notebooks = edited_copy(
        tmp_path, "01_barrier_scratch.ipynb", "barrier_scratch/kernels.py", "rows * tap0", "tap0 * rows"
    )
    (failure,) = tilescope.verify(notebooks).failures
    assert "is stale" in failure and "tilescope record" in failure


@pytest.mark.slow
def test_new_keeps_the_users_text_as_text(cli, tmp_path):
    name, hostile = '<script>`x` """ \'$a$\' *b*.py', '</pre><script>alert(1)</script> ``` """ {{ 7 * 7 }} $x$'
    (tmp_path / "sibling.py").write_text("N = int(open('n.txt').read())")
    (tmp_path / "n.txt").write_text("100")
    body = ADD.replace("i < n)", f"i < n)  # {hostile}")
    (tmp_path / name).write_text(
        f"import sibling\n{body}print({hostile!r})\nassert torch.allclose(out, 2 * x)  # {hostile}\n"
    )
    assert cli("new", "-o", "case", name).returncode == 1
    moved = (tmp_path / "case").rename(tmp_path / "moved")
    for file in ("sibling.py", "n.txt", name):
        (tmp_path / file).unlink()
    page = BeautifulSoup((moved / "investigation.html").read_text(), "html.parser")
    assert page.h1.get_text() == f"An investigation of {name}"
    assert [script.string for script in page.select("script:not([type])")] == [live.script()]
    assert not any("<" in script.string for script in page.select("script[type]") if script.string)
    assert page.get_text().count(hostile) >= 4 and "out-of-bounds persists in" in page.get_text()
    assert [image["alt"][:14] for image in page.find_all("img")] == ["Line 10 reache", "The kernel goe"]
    assert "This comparison passes. Its error is 0." in page.get_text()
    assert "not empty" in cli("new", "-o", "moved", moved / name).stderr

    (moved / name).write_text("import sibling\n" + ADD_FIXED)
    assert cli("verify", "moved/investigation.ipynb", "-p", "releases", "3.6.0").returncode == 0
    text = BeautifulSoup((moved / "investigation.html").read_text(), "html.parser").get_text()
    assert "No finding in 1 launch" in text and "Checked for: out-of-bounds" in text and "Nothing to reduce" in text


def test_new_says_why_the_only_launch_never_began(tmp_path):
    (tmp_path / "a.py").write_text("import triton\n@triton.jit\ndef k(x, n):\n    pass\nk[(1,)](1)\n")
    with pytest.raises(tilescope.TilescopeError, match=r"(?s)nothing to investigate: .*does not fit.*a.py:5"):
        tilescope.new(tmp_path / "a.py", output=tmp_path / "case")


def test_new_without_jupyter_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(tilescope.TilescopeError, match="pip install papermill"):
        tilescope.new(tmp_path / "a.py", output=tmp_path / "case")
