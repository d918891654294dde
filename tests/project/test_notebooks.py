"""The investigations, as a reader meets them: with other parameters, and from the contents."""

import base64
import re
from pathlib import Path

import nbformat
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
    "deepspeed_attention": ({"hidden": 32, "workspace": True, "tokens": 64}, "shape [1, 1, 1, 16]"),
    "straddling_tile": ({"chunk": 64}, "The last tile starts"),
    "chunk_maxima": ({"width": 16, "releases": ["3.6.0"]}, "the first wrong IR"),
    "padded_groups": ({"channels": 64}, "Each program but the last takes"),
    "assembler_fault": ({"release": "3.9.0", "releases": ["3.6.0"]}, "every second element is wrong"),
}


@pytest.fixture
def outputs():
    """Gives the folder in which `make test-notebooks` has executed the notebooks."""
    if not (ROOT / "build/outputs/index.html").exists():
        pytest.skip("run `make test-notebooks` first")
    return ROOT / "build/outputs"


def read(path):
    return BeautifulSoup(path.with_suffix(".html").read_text(), "html.parser")


@pytest.mark.slow
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_an_absent_bug_is_a_result(notebook, tmp_path, outputs):
    parameters, claim = ABSENT[notebook.stem.partition("_")[2]]
    assert not tilescope.verify([notebook], output=tmp_path, parameters=parameters).failures
    page = read(tmp_path / notebook.name)
    assert "the bug is absent" in page.header.get_text()

    def claims(page):
        shown = [output.get_text() for output in page.select(".output")]
        return any(claim in text for text in (*shown, *(image["alt"] for image in page.find_all("img"))))

    assert claims(read(outputs / notebook.name)) and not claims(page)


@pytest.mark.slow
def test_an_invalid_parameter_is_named(tmp_path):
    (failure,) = tilescope.verify([NOTEBOOKS[0]], output=tmp_path, parameters={"length": 100}).failures
    assert "not a valid value of length" in failure


@pytest.mark.pages
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_contents_lead_to_the_heatmap_the_line_and_the_fix(notebook, outputs):
    page = read(outputs / notebook.name)

    def section(*words):
        (heading,) = [h for h in page.main.find_all("h2") if all(word in h.get_text() for word in words)]
        return str(page.main).partition(str(heading))[2].partition("<h2")[0]

    assert "<img" in section("The symptom", "heatmap")
    assert "✗" in section("The faulty line") and "✓" in section("The fix")
    (link,) = BeautifulSoup(section("The fix"), "html.parser").select("a[download]")
    script = ROOT / "notebooks/cases" / notebook.stem.partition("_")[2] / "fixed.py"  # which the notebook has run
    assert base64.b64decode(link["href"].partition(",")[2]).decode().strip() == script.read_text().strip()


@pytest.mark.pages
@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_page_has_its_recordings_and_names_no_machine(notebook, outputs):
    executed = str(nbformat.read(outputs / notebook.name, 4).cells)
    assert not re.search(r"/(root|home|tmp|work|opt)/|ipykernel_", re.sub(r"base64,[^\"]*", "", executed))
    assert "No GPU recording fits" not in read(outputs / notebook.name).header.get_text()


@pytest.mark.pages
@pytest.mark.parametrize("name", ["index", *(path.stem for path in NOTEBOOKS)])
def test_a_page_opens_offline_on_a_phone(outputs, browser, name):
    address, requests, complaints = (outputs / f"{name}.html").as_uri(), [], []
    page = browser.new_context(viewport={"width": 390, "height": 800}, offline=True, bypass_csp=True).new_page()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    beside = [] if name == "index" else [(outputs / "index-link.css").as_uri()]  # it shows the link to the index
    assert [url for url in requests if not url.startswith("data:")] == [address, *beside] and not complaints
    images = page.eval_on_selector_all("img", "all => all.map(image => [image.naturalWidth, image.alt])")
    assert len(images) >= 3
    for width, alt in images:
        assert width > 0 and any(source in alt for source in ("on the CPU", "recorded on", "run now on", "a diagram"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert (outputs / f"{name}.html").stat().st_size < 3e6
    assert name == "index" or page.locator("tilescope-heatmap").count()
    targets = page.eval_on_selector_all("nav a, summary", "all => all.map(node => node.getBoundingClientRect())")
    assert all(min(box["width"], box["height"]) >= 40 for box in targets)
    links = page.eval_on_selector_all("nav a, article h2 a", "all => all.map(link => link.getAttribute('href'))")
    assert len(links) >= 5
    for link in links:
        assert page.locator(f"[id='{link[1:]}']").count() == 1 if link[0] == "#" else (outputs / link).exists()


def test_the_notebooks_are_committed_without_outputs_and_the_recordings_stay_small():
    assert not any(cell.get("outputs") for path in NOTEBOOKS for cell in nbformat.read(path, 4).cells)
    recordings = [path for folder in ("notebooks", "benchmarks", "tests") for path in (ROOT / folder).rglob("*.npz")]
    assert 0 < sum(path.stat().st_size for path in recordings) < 10e6
