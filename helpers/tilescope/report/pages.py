"""Executed notebooks as HTML: each page one file that opens offline, with no script. And the index of a folder."""

from __future__ import annotations

import copy
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import nbformat
from bs4 import BeautifulSoup
from nbconvert import HTMLExporter
from nbconvert.filters import markdown2html_mistune
from pygments.formatters import HtmlFormatter

from ..outcome import MISSING
from .figures import image_html
from .notebooks import source_of, tags

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, keep_trailing_newline=True)


def page(notebook: Any, name: str, linked: bool) -> str:
    """`linked` adds a link to the folder's index."""
    shown = copy.deepcopy(notebook)
    for cell in shown.cells:
        cell.metadata["tags"] = [tag for tag in tags(cell) if tag in ("verdict", "hide-input")]
    exporter = HTMLExporter(
        template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True, exclude_anchor_links=True
    )
    soup = BeautifulSoup(exporter.from_notebook_node(shown)[0], "html.parser")
    for script in soup.find_all("script"):
        script.decompose()
    for image in soup.find_all("img", alt=False):
        image["alt"] = "A figure made by the cell above"
    contents = []
    for number, heading in enumerate(soup.find_all("h2"), 1):
        heading["id"] = f"{number}-" + re.sub(r"\W+", "-", heading.get_text().lower()).strip("-")
        contents.append((heading["id"], heading.get_text()))
    title = soup.h1.extract().get_text() if soup.h1 else name
    verdict = soup.find(class_="celltag_verdict")
    lead = str(verdict.extract()) if verdict else ""
    unrecorded = any(MISSING in str(cell.get("outputs", "")) for cell in shown.cells)
    colours = HtmlFormatter(style="default").get_style_defs(".highlight")
    return _TEMPLATES.get_template("page.html").render(
        title=title, lead=lead, contents=contents, body=str(soup), colours=colours, linked=linked, unrecorded=unrecorded
    )


def _as_html(output: Any) -> str:
    data = output.get("data", {})
    if "image/png" in data:
        return image_html(data["image/png"], output.metadata.get("image/png", {}).get("alt", "The key picture"))
    return str(data.get("text/html", ""))


def index(folder: Path) -> str:
    """Each notebook's title, the first paragraph of its cell tagged `verdict`, and its figure tagged `key-picture`."""
    entries = []
    for path in sorted(path for path in folder.glob("*.ipynb") if path.with_suffix(".html").exists()):
        cells = nbformat.read(path, 4).cells

        def markdown(cells: Any) -> BeautifulSoup:
            text = "\n\n".join(source_of(cell) for cell in cells if cell.cell_type == "markdown")
            return BeautifulSoup(markdown2html_mistune(text), "html.parser")

        heading, verdict = markdown(cells).h1, markdown(cell for cell in cells if "verdict" in tags(cell)).p
        outputs = [output for cell in cells if "key-picture" in tags(cell) for output in cell.get("outputs", ())]
        picture = BeautifulSoup("".join(map(_as_html, outputs)), "html.parser").figure
        title = heading.get_text().rstrip("¶") if heading else path.stem
        entries.append(
            {
                "link": quote(f"{path.stem}.html"),
                "title": title,
                "verdict": str(verdict or ""),
                "picture": str(picture or ""),
            }
        )
    return _TEMPLATES.get_template("index.html").render(title="Why the kernel was wrong", entries=entries, colours="")
