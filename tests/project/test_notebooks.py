"""The investigations, as a reader meets them: with other parameters, and from the contents."""

from pathlib import Path

import pytest
from bs4 import BeautifulSoup

import tilescope

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
ABSENT = {  # parameters under which the bug is absent, and a claim that the page must then not make
    "barrier_scratch": ({"broken": "3.6.0", "length": 64, "releases": ["3.6.0"]}, "Fifteen rows in every block"),
    "pipelined_loads": ({"broken": "3.2.0", "rows": 300, "releases": ["3.6.0"]}, "Waiting for the dot removes"),
    "rank4_broadcast": ({"old": "3.3.0", "releases": ["3.9.0"]}, "It sticks in the same pass"),
    "out_of_bounds_tile": ({"length": 128, "heads": 2}, "K is last in its segment"),
    "deepspeed_attention": ({"hidden": 32, "workspace": True, "tokens": 64}, "error[out-of-bounds]"),
    "straddling_tile": ({"chunk": 64}, "The last tile starts"),
    "chunk_maxima": ({"width": 16, "releases": ["3.6.0"]}, "the first wrong IR"),
}


def read(path):
    return BeautifulSoup(path.with_suffix(".html").read_text(), "html.parser")


@pytest.mark.slow
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_an_absent_bug_is_a_result(notebook, tmp_path):
    parameters, claim = ABSENT[notebook.stem.partition("_")[2]]
    assert not tilescope.verify([notebook], output=tmp_path, parameters=parameters).failures
    page = read(tmp_path / notebook.name)
    assert "the bug is absent" in page.header.get_text()

    def claims(page):
        shown = [output.get_text() for output in page.select(".output")]
        return any(claim in text for text in (*shown, *(image["alt"] for image in page.find_all("img"))))

    assert claims(read(ROOT / "outputs" / notebook.name)) and not claims(page)


def test_an_invalid_parameter_is_named(tmp_path):
    (failure,) = tilescope.verify([NOTEBOOKS[0]], output=tmp_path, parameters={"length": 100}).failures
    assert "not a valid value of length" in failure


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_contents_lead_to_the_heatmap_the_line_and_the_fix(notebook):
    page = read(ROOT / "outputs" / notebook.name)

    def section(*words):
        (heading,) = [h for h in page.main.find_all("h2") if all(word in h.get_text() for word in words)]
        return str(page.main).partition(str(heading))[2].partition("<h2")[0]

    assert "<img" in section("The symptom", "heatmap")
    assert "✗" in section("The faulty line") and "✓" in section("The fix")
