"""Listings and notices, and the page of a small notebook in a real browser."""

import base64
import re

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
import triton
import triton.language as tl
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import tilescope
from tilescope import report
from tilescope.model.outcome import MISSING, ON_CPU
from tilescope.render import pages

SCRIPT = f"one = 1\ntwo = 2 < 3\n\nif two:\n    four = '{'long ' * 30}'\nfive = 5\nsix = 6\nseven = 7\n"
TITLE = "Row 3 is wrong. So is row 4"


@triton.jit
def increment(x):
    value = tl.load(x)
    tl.store(x, value + 1)


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("script") / "script.py"
    path.write_text(SCRIPT)
    return path


@pytest.mark.quick
def test_each_look_has_its_sign_and_only_those_used_are_in_the_key(script):
    lines = repr(report.source(script, "one|two =|five", fault="two =", fix={6})).splitlines()
    assert [line[0] for line in lines[:-1]] == list("▸✗   ✓  ")
    assert lines[-1] == "Key: ✗ fault, ✓ fix, ▸ of interest"
    assert repr(report.source(script, fix=6)) == repr(report.source(script, fix={6}))
    assert repr(report.source(script, fix="six")).endswith("Key: ✓ fix") and "Key" not in repr(report.source(script))


@pytest.mark.quick
@pytest.mark.parametrize("look", ["mark", "fault", "fix"])
def test_every_pattern_must_match(script, look):
    with pytest.raises(tilescope.TilescopeError, match="no line to mark with `absent`"):
        report.source(script, **{"mark": "one", "fault": "two", "fix": "six", look: "absent"})


@pytest.mark.quick
def test_around_shows_its_gaps(script):
    lines = repr(report.source(script, "one", fault="five", around=1)).splitlines()[:-1]
    assert [line[2] for line in lines] == list("12⋮567⋮")
    with pytest.raises(tilescope.TilescopeError, match="needs a marked line"):
        report.source(script, around=1)


def test_a_patched_kernel_is_shown_as_it_will_be_compiled():
    kernel = triton.jit(increment.fn)
    assert "changed" not in report.source(kernel).markup
    update = getattr(kernel, "_unsafe_update_src", lambda text: setattr(kernel, "src", text))
    update(kernel.src.replace("+ 1", "+ 2"))
    listing = report.source(kernel, fix=r"\+ 2")
    assert repr(listing) == repr(report.source(increment, fix=r"\+ 1")).replace("+ 1", "+ 2")
    assert "as changed in memory" in listing.markup


def test_ir_has_the_same_looks_beside_its_source_lines():
    compiled = tilescope.compile(tilescope.Launch(increment, (1,), {"x": torch.zeros(1)}))
    load, store, _ = repr(report.ir(compiled, "ttir", r"tt\.(load|store)", "load", fault="store")).splitlines()
    first = increment.fn.__code__.co_firstlineno
    assert (load.split()[:2], store.split()[:2]) == (["▸", str(first + 2)], ["✗", str(first + 3)])


@pytest.mark.quick
@pytest.mark.parametrize(
    "show, survives",
    [(report.say, False), (report.log, True), (lambda text, source: report.table(pd.DataFrame([text]), source), True)],
)
def test_nothing_is_claimed_without_its_recording(show, survives):
    for source, claimed in ((ON_CPU, True), (f"{ON_CPU}; {MISSING}", survives), (f"{MISSING}; {MISSING}", False)):
        markup = show("a claim", source).markup
        assert ("a claim" in markup, "not known" in markup) == (claimed, MISSING in source)


def test_a_notice_keeps_text_as_text():
    assert "<strong>a</strong> <code>&lt;b&gt;</code>" in report.notice("**a** `<b>`").markup


@pytest.fixture(scope="module")
def small(tmp_path_factory, script):
    """A folder with one executed notebook, and its page."""

    def code(source, *shown, tags=()):
        outputs = [new_output("display_data", {"text/html": each._repr_html_()}) for each in shown]
        return new_code_cell(source, outputs=outputs, metadata={"tags": list(tags)})

    figure = report.heatmaps({"a": report.Measured(np.eye(8))}, TITLE)
    drawn = code("draw()", tags=["key-picture"])
    settings = {"image/png": {"alt": figure.alt, "title": TITLE, "width": 860}}
    drawn.outputs = [
        new_output("display_data", {"image/png": base64.b64encode(figure.png).decode()}, metadata=settings)
    ]
    filler = "\n\nWords." * 40
    cells = [
        new_markdown_cell("# A small page"),
        new_markdown_cell("First, see [the fix](#The-fix).\n\nSecond.\n\nThird.", metadata={"tags": ["verdict"]}),
        code("n = 1", tags=["parameters"]),
        code("n = 2", tags=["injected-parameters"]),
        code("# Tools\nimport numpy"),
        code("conclude()", report.say("Fourth."), tags=["verdict"]),
        code("@triton.jit\ndef kernel(x: int = 1):\n    return 'a' + f(x)  # a comment"),
        new_markdown_cell(f"## The symptom, in words{filler}\n\n## The symptom, as a heatmap"),
        drawn,
        code(
            "assert a\nif b:\n    assert b",
            report.grid(pd.DataFrame([[1.0]]), TITLE),
            report.table(pd.DataFrame([["wide" * 5] * 8])),
            report.notice("Mind"),
        ),
        new_markdown_cell("## The faulty line"),
        code("listing()", report.source(script, "one", fault="four", fix="six"), tags=["hide-input"]),
        new_markdown_cell(f"## The fix{filler}"),
        code(""),
        new_code_cell("quiet()", outputs=[new_output("stream", name="stderr", text="\n")]),
    ]
    folder, notebook = tmp_path_factory.mktemp("outputs"), new_notebook(cells=cells)
    nbformat.write(notebook, folder / "small.ipynb")
    (folder / "small.html").write_text(pages.page(notebook, "small"), "utf-8")
    return folder


@pytest.fixture
def visit(browser, small):
    context = browser.new_context(offline=True, bypass_csp=True)

    def visit(width, scheme="light"):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(color_scheme=scheme)
        page.goto((small / "small.html").as_uri())
        return page

    yield visit
    context.close()


def test_verdicts_lead_and_plumbing_is_folded(visit):
    page = visit(1280)
    assert page.inner_text(".verdict").split() == ["First,", "see", "the", "fix.", "Second.", "Third.", "Fourth."]
    labels = ["Parameters", "Set-up: imports and helpers", "Code", "Code, with 2 assertions", "Code"]
    assert page.locator("summary").all_inner_texts() == labels
    text = page.inner_text("body")
    assert all(words in text for words in ("n = 2", "def kernel", "Mind", "seven = 7"))
    assert not any(words in text for words in ("n = 1", "import numpy", "conclude", "assert a", "listing()"))
    page.click("text=Set-up")
    assert "import numpy" in page.inner_text("body")
    assert page.locator(".code_cell").last.locator(".output_area").count() == 0
    assert page.locator("a[href*='index']").count() == 0 and page.inner_text("#contents a") == "The verdict"


def test_on_a_phone_figures_stay_readable_and_only_they_scroll(visit):
    page = visit(390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.eval_on_selector_all("img", "all => all.map(image => image.width)") == [720, 720]
    for caption in page.locator("figcaption").all():
        assert caption.inner_text() == TITLE and 0 < caption.bounding_box()["width"] <= 390
        assert "Scroll" in caption.evaluate("node => getComputedStyle(node, '::after').content")
    for selector in (".card", "table", ".code"):
        assert page.eval_on_selector(selector, "node => (node.scrollLeft = 50, node.scrollLeft)") == 50


@pytest.mark.parametrize("width, menu, fix", [(390, ".bar", "Fix"), (1280, "#contents", "The fix")])
def test_the_contents_stay_within_reach(visit, width, menu, fix):
    page = visit(width)
    assert page.eval_on_selector_all(".bar a", "all => all.map(link => link.hash)") == [
        "#top",
        "#contents",
        "#2-the-symptom-as-a-heatmap",
        "#3-the-faulty-line",
        "#4-the-fix",
    ]
    assert page.get_attribute(".verdict a", "href") == "#4-the-fix"
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    link = page.locator(menu).get_by_text(fix, exact=True)
    place = link.bounding_box()
    assert 0 <= place["y"] < 700
    link.click()
    assert (place["y"] + place["height"] if width == 390 else 0) <= page.locator("h2").last.bounding_box()["y"] < 100


def luminance(colour):
    channels = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
    return np.where(channels > 0.04045, ((channels + 0.055) / 1.055) ** 2.4, channels / 12.92) @ [
        0.2126,
        0.7152,
        0.0722,
    ]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast_in_the_readers_scheme(visit, scheme):
    page = visit(390, scheme)
    assert (luminance(page.evaluate("getComputedStyle(document.body).backgroundColor")) < 0.05) == (scheme == "dark")
    pairs = page.evaluate(
        """() => [...document.querySelectorAll('body *')]
            .filter(node => [...node.childNodes].some(child => child.nodeType == 3 && child.data.trim()))
            .map(node => {
                let under = node;
                while (getComputedStyle(under).backgroundColor.startsWith('rgba')) under = under.parentElement;
                return [node.textContent, getComputedStyle(node).color, getComputedStyle(under).backgroundColor];
            })"""
    )
    assert "# a comment" in [text for text, _, _ in pairs]
    for text, *colours in pairs:
        darker, lighter = sorted(luminance(colour) + 0.05 for colour in colours)
        assert lighter / darker >= 4, text


def test_copied_code_has_no_line_numbers(visit):
    page = visit(1280)
    copied = page.eval_on_selector(".listing", "node => (getSelection().selectAllChildren(node), `${getSelection()}`)")
    assert copied.strip() == SCRIPT.strip()
    assert page.text_content(".listing") == SCRIPT  # so no browser has a number to copy
    margins, lines = page.locator(".gutter span").all(), page.locator(".code span span").all()
    assert margins[4].evaluate("node => getComputedStyle(node, '::before').content") == '"✗ 5 "'
    assert margins[6].bounding_box()["y"] == pytest.approx(lines[6].bounding_box()["y"], abs=1)


def test_the_index_takes_its_introduction_from_beside_the_notebooks(small, tmp_path):
    assert BeautifulSoup(pages.index(small, tmp_path), "html.parser").h1.text == "Notebooks"
    (tmp_path / "index.md").write_text("# Two *bugs*\n\nBoth are public.")
    index = BeautifulSoup(pages.index(small, tmp_path), "html.parser")
    assert (index.title.text, index.h1.text, index.header.p.text) == ("Two bugs", "Two bugs", "Both are public.")
    assert [paragraph.text for paragraph in index.select("article p")] == ["First, see the fix.", "Second."]
    assert [link["href"] for link in index.select("article a")] == ["small.html", "small.html#4-the-fix"]
    assert index.article.figcaption.text == TITLE and index.article.img
