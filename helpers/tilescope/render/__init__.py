"""Renders text, figures and HTML. Importing it registers how findings and reports display themselves."""

from __future__ import annotations

from ..model.findings import Finding, Report
from ..util.rich_repr import as_html, as_text
from .text import finding_text, report_text

as_text.register(Finding, finding_text)
as_text.register(Report, report_text)


@as_html.register(Finding)
@as_html.register(Report)
def _html(value: Finding | Report) -> str:
    from . import display  # it needs NumPy, which `tilescope --help` does not

    return display.finding_html(value) if isinstance(value, Finding) else display.report_html(value)
