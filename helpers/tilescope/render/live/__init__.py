"""Wraps a figure's picture in the live heatmap, an HTML element whose script and style lie beside this file."""

from __future__ import annotations

import functools
import html
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

TAG = "tilescope-heatmap"
DATA = f"{TAG} > script:is([type='application/json'], [type='text/plain'])"  # selects the scripts that never run


@functools.cache
def script() -> str:
    """Gives the JavaScript that defines the element, with its style inside. Running it twice does no harm."""
    folder = resources.files(__name__)
    code, style = (folder.joinpath(f"heatmap.{suffix}").read_text("utf-8") for suffix in ("js", "css"))
    return code.replace('"heatmap.css"', json.dumps(style))


def element(picture: str, spec: Mapping[str, Any]) -> str:
    """Gives the markup around `picture`, which is all that a viewer without scripts shows.

    The data travel in inert scripts, which a sanitiser drops whole. A listing is escaped like any other text, so that
    whatever masks secrets in a page finds them there too.
    """
    arrays: dict[str, int] = {}  # panels share most of theirs
    listings: dict[str, int] = {}

    def shared(panel: Mapping[str, Any]) -> dict[str, Any]:
        layers = [
            {**layer, "fields": {name: arrays.setdefault(text, len(arrays)) for name, text in layer["fields"].items()}}
            for layer in panel["layers"]
        ]
        text = "\n".join(panel.get("listing", ()))
        return {**panel, "layers": layers, "listing": listings.setdefault(text, len(listings))}

    whole = {**spec, "panels": [shared(panel) for panel in spec["panels"]], "arrays": list(arrays)}
    data = json.dumps(whole, separators=(",", ":")).replace("<", "\\u003c")
    texts = "".join(f'<script type="text/plain">{html.escape(text)}</script>' for text in listings)
    start = f'<{TAG} data-lm-suppress-shortcuts="true">'  # JupyterLab then leaves the keys to it
    return f'{start}{picture}<script type="application/json">{data}</script>{texts}</{TAG}>'
