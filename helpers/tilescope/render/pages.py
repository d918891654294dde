"""Renders executed notebooks as HTML files that open offline, and the index of a folder of them."""

from __future__ import annotations

import base64
import copy
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import jinja2
import nbformat
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html_mistune
from pygments.formatters import HtmlFormatter

from ..model.outcome import MISSING
from ..util.errors import TilescopeError
from ..util.files import shown
from . import live
from .notebooks import source_of, tags
from .text import counted

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, keep_trailing_newline=True)
_LANDMARKS = {"Symptom": "The symptom", "Faulty line": "The faulty line", "Fix": "The fix"}
_LARGEST = 2_900_000  # characters of a page's cells, which leaves room for its style and script within 3 MB
# The index comes with this style sheet, which shows each page's link to it. A page that was copied alone shows none.
INDEX_STYLE = "index-link.css", "nav a.index { display: block; }\n"


@dataclass(frozen=True)
class _Link:
    anchor: str
    text: str


@dataclass(frozen=True)
class _Entry:
    link: str
    title: str
    verdict: str
    picture: str


def page(notebook: Any, name: str, indexed: bool = False) -> str:
    """`name` is the title of a notebook that has none. If it is `indexed`, the page links back to the index."""
    soup = _body(notebook)
    for heatmap in sorted(soup.find_all(live.TAG), key=lambda each: -len(str(each))):
        if len(str(soup)) <= _LARGEST:
            break
        _to_picture(heatmap)
    script = live.script() if soup.find(live.TAG) else ""
    title = soup.h1.extract().get_text() if soup.h1 else name
    contents = _contents(soup)
    lead = "".join(str(cell.extract()) for cell in soup.select(".celltag_verdict"))
    return _TEMPLATES.get_template("page.html").render(
        title=title,
        lead=lead,
        contents=contents,
        landmarks=_landmarks(contents),
        body=str(soup),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        index_style=INDEX_STYLE[0] if indexed else "",
        colours={
            scheme: HtmlFormatter(style=style).get_style_defs(".highlight")
            for scheme, style in (("light", "default"), ("dark", "github-dark"))
        },
        unrecorded=any(MISSING in str(cell.get("outputs", "")) for cell in notebook.cells),
    )


def _to_picture(heatmap: Any) -> None:
    heatmap.replace_with(heatmap.figure.extract())


def _body(notebook: Any) -> Any:
    """The cells as a reader sees them: code folded, figures framed, and nothing empty."""
    notebook = copy.deepcopy(notebook)
    notebook.cells = [cell for cell in notebook.cells if cell.cell_type != "raw" and source_of(cell).strip()]
    for cell in notebook.cells:  # tags become class names
        cell.metadata["tags"] = [tag for tag in tags(cell) if re.fullmatch(r"[\w-]+", tag)]
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    for cell in code:
        for output in cell.outputs:
            if "image/png" in output.get("data", {}) and "text/html" not in output.data:
                output.data = {"text/html": _figure(output)}
    exporter = HTMLExporter(
        template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True, exclude_anchor_links=True
    )
    soup: Any = BeautifulSoup(exporter.from_notebook_node(notebook)[0], "html.parser")
    for unwanted in soup.select(f"script:not({live.DATA}), .prompt"):
        unwanted.decompose()
    for cell, element in zip(code, soup.select(".code_cell")):
        if {"verdict", "hide-input"} & set(tags(cell)):
            element.select_one(".input").decompose()
        elif label := _fold_label(cell):
            summary = soup.new_tag("summary")
            summary.string = label
            element.select_one(".input").wrap(soup.new_tag("details", attrs={"class": "fold"})).insert(0, summary)
    for selector in (".output_area", ".output_wrapper", ".code_cell"):
        for element in soup.select(selector):
            if not element.get_text().strip() and not element.select_one("img, svg"):
                element.decompose()
    for image in soup.find_all("img", alt=False):
        image["alt"] = "A figure"
    for image in soup.select("figure > img"):
        _frame(soup, image)
    for gutter in soup.select(".gutter"):  # Safari and Firefox may copy unselectable text, but never generated content
        margins = [span.extract() for span in gutter.find_all("span")]
        gutter.clear()
        for span in margins:
            span["data-margin"] = span.get_text()
            span.clear()
            gutter.append(span)
    return soup


def _fold_label(cell: Any) -> str | None:
    """None for code that is part of the story, and stays open."""
    source = source_of(cell)
    if {"injected-parameters", "show-input"} & set(tags(cell)) or re.search(r"(?m)^\s*@(triton\.)?jit\b", source):
        return None
    if "parameters" in tags(cell):
        return "Parameters"
    if re.match(r"(\s*[#%].*\n)*\s*(import|from)\s", source):
        return "Set-up: imports and helpers"
    assertions = len(re.findall(r"(?m)^\s*assert\b", source))
    return f"Code, with {counted(assertions, 'assertion')}" if assertions else "Code"


def _figure(output: Any) -> str:
    settings = output.metadata.get("image/png", {})
    attributes = {key: settings[key] for key in ("alt", "width") if key in settings}
    attributes["data-title"] = settings.get("title", "")
    image = BeautifulSoup("", "html.parser").new_tag("img", attrs=attributes)
    image["src"] = f"data:image/png;base64,{output.data['image/png']}"
    return f"<figure>{image}</figure>"


def _frame(soup: Any, image: Any) -> None:
    """On a phone a figure scrolls, which cuts off the title drawn in it. So a caption repeats the title."""
    figure = image.parent
    if figure.figcaption is None:
        caption = soup.new_tag("figcaption")
        caption.string = image.get("data-title") or re.split(r"\.\s", image["alt"])[0]
        figure.insert(0, caption)
    image.attrs.pop("style", None)
    image.wrap(soup.new_tag("div", attrs={"class": "card"}))


def _contents(soup: Any) -> list[_Link]:
    """Gives each section an anchor. Links written for JupyterLab's anchors follow."""
    contents = []
    for number, heading in enumerate(soup.find_all("h2"), 1):
        text = heading.get_text()
        heading["id"] = f"{number}-" + re.sub(r"\W+", "-", text.lower()).strip("-")
        contents.append(_Link(heading["id"], text))
    anchors = {"#" + link.text.replace(" ", "-"): "#" + link.anchor for link in reversed(contents)}
    for link in soup.select("a[href^='#']"):
        link["href"] = anchors.get(unquote(link["href"]), link["href"])
    return contents


def _landmarks(contents: list[_Link]) -> list[_Link]:
    found = []
    for label, opening in _LANDMARKS.items():
        if sections := [link for link in contents if link.text.startswith(opening)]:
            pictured = [link for link in sections if label == "Symptom" and "heatmap" in link.text.lower()]
            found.append(_Link((pictured or sections)[0].anchor, label))
    return found


def index(folder: Path, sources: Path) -> str:
    """Lists the pages in `folder`, under the title and introduction of `index.md` in `sources`, if there is one."""
    path = sources / "index.md"
    try:
        text = path.read_text("utf-8") if path.exists() else ""
    except (OSError, UnicodeError) as error:
        raise TilescopeError(f"cannot read {shown(path)}: {error}") from None
    introduction = BeautifulSoup(markdown2html_mistune(text), "html.parser")
    for unwanted in introduction.select("script, .anchor-link"):
        unwanted.decompose()
    title = introduction.h1.extract().get_text() if introduction.h1 else "Notebooks"
    entries = [_entry(path) for path in sorted(folder.glob("*.ipynb")) if path.with_suffix(".html").exists()]
    return _TEMPLATES.get_template("index.html").render(
        title=title, introduction=str(introduction), entries=entries, colours={}
    )


def _entry(path: Path) -> _Entry:
    """The first two paragraphs of the cells tagged `verdict`, and the figure of the cell tagged `key-picture`."""
    soup, link = _body(nbformat.read(path, 4)), quote(f"{path.stem}.html")
    _contents(soup)
    for anchor in soup.select("a[href^='#']"):
        anchor["href"] = link + anchor["href"]
    return _Entry(
        link,
        soup.h1.get_text() if soup.h1 else path.stem,
        "".join(map(str, soup.select(".celltag_verdict p:not(.source, .key)", limit=2))),
        str(soup.select_one(".celltag_key-picture figure") or ""),
    )
