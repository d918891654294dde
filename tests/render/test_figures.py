"""What figures say and show."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import triton
import triton.language as tl
from bs4 import BeautifulSoup
from support import empty, zeros

from tilescope.commands.sweep.cells import PLAIN, Cell
from tilescope.commands.sweep.results import Sweep
from tilescope.model.findings import KINDS, Finding, Report, Unchecked
from tilescope.model.outcome import MISSING, ON_CPU, Measured
from tilescope.report import Figure, grid, heatmaps, in_plain_words, picture

RELEASES = ["3.1.0", "3.2.0", "3.3.0", "3.4.0"]


@pytest.fixture
def drawn(monkeypatch):
    """The Matplotlib figures that were saved."""
    import matplotlib.figure

    figures, save = [], matplotlib.figure.Figure.savefig

    def keep(figure, *args, **kwargs):
        save(figure, *args, **kwargs)
        figure.draw_without_rendering()
        figures.append(figure)

    monkeypatch.setattr(matplotlib.figure.Figure, "savefig", keep)
    return figures


def run(release, stages, fault):
    report = Report(release, "sm90")
    if fault == "unchecked":
        report.unchecked.append(Unchecked("k", "an unknown op"))
    elif fault:
        kind, _, latent = fault.partition(" ")
        severity = "warning" if latent else "error"
        report.findings.append(Finding(kind, severity, "k", "k.py", 1, "", details={"latent": bool(latent)}))
    return Cell(None, release, "sm90", stages, None, report)


def swept(*faults, releases=RELEASES):
    """One fault or None for each release, which shows with two or more stages."""
    return Sweep([run(v, n, fault if n > 1 else None) for v, fault in zip(releases, faults) for n in (1, 2, 3)])


@pytest.mark.parametrize(
    ("faults", "terse", "plain"),
    [
        ("PP--", "last in 3.2.0, gone in 3.3.0", "up to Triton 3.2.0"),
        ("--PP", "first in 3.3.0", "from Triton 3.3.0 on"),
        ("-PP-", "first in 3.2.0, last in 3.3.0, gone in 3.4.0", "from Triton 3.2.0 to 3.3.0"),
        ("-P--", "only in 3.2.0", "in Triton 3.2.0"),
        ("P-P-", "only in 3.1.0 and 3.3.0", "in Triton 3.1.0 and 3.3.0"),
    ],
)
def test_a_sweep_has_a_terse_sentence_and_a_plain_title(faults, terse, plain):
    sweep = swept(*("pipeline" if mark == "P" else None for mark in faults))
    assert sweep.sentence == f"pipeline: {terse}; only with two or more stages."
    assert sweep.heatmap().title == f"The kernel is pipelined wrongly {plain}, with two or more stages"


def test_plain_words_are_for_the_page_and_not_for_the_terminal():
    assert set(KINDS) < set(PLAIN)
    sweep = swept(None, "pipeline", "pipeline (latent)", "unchecked")
    assert {outcome: in_plain_words(outcome) for outcome in sweep.table.outcome} == {
        "clean": "no fault found",
        "pipeline": "pipelined wrongly",
        "pipeline (latent)": "hazard, hidden by the assembler",
        "unchecked": "not fully checked",
    }
    assert "verdict" not in repr(sweep) and "latent" not in str(sweep._repr_html_()).split('alt="')[1]
    title = BeautifulSoup(sweep._repr_html_(), "html.parser").img["data-title"]
    assert "hides a pipelining hazard in Triton 3.3.0" in title and title.endswith("could not be fully checked")


def test_compiler_failures_differ_in_colour_and_long_texts_fit(drawn):
    faults = ["compile-error", "compiler-crash", "compiler-hang", "pipeline (latent)"] * 4
    swept(*faults, releases=[f"3.{n}.0" for n in range(16)]).heatmap()
    [plot] = drawn[0].axes
    assert len({cell.get_facecolor() for cell in plot.patches}) == 5
    for cell, text in zip(plot.patches, plot.texts, strict=True):
        assert all(cell.get_window_extent().contains(*corner) for corner in text.get_window_extent().corners())


def test_small_numbers_are_dark(drawn):
    grid(pd.DataFrame([[0.0, 5.0, np.inf]]), "Sizes", label="KiB")
    plot, bar = drawn[0].axes
    small, large, infinite = (sum(cell.get_facecolor()) for cell in plot.patches)
    assert small < large == infinite and bar.get_ylabel() == "KiB"


def own_chart(*sources):
    with Figure.canvas(2) as figure:
        figure.subplots().plot([1, 2])
    return Figure(figure, "A claim", sources, "A claim, in detail")


@pytest.mark.parametrize(
    "draw",
    [
        lambda: own_chart(MISSING),
        lambda: heatmaps({"GPU": Measured(None, MISSING)}, "A claim"),
        lambda: grid(pd.DataFrame(), "A claim", MISSING),
        lambda: grid(pd.DataFrame([[np.nan]]), "A claim", f"{ON_CPU}; {MISSING}"),
    ],
)
def test_without_a_recording_nothing_is_drawn_or_claimed(draw, drawn):
    figure = draw()
    assert MISSING in figure.title and "A claim" not in figure._repr_html_() + repr(figure)
    assert not any(plot.has_data() for plot in drawn[0].axes)


def test_with_some_recordings_missing_the_rest_is_drawn_under_a_neutral_title(drawn):
    panels = heatmaps({"GPU": Measured(None, MISSING), "CPU": Measured(np.ones((4, 4)))}, "A claim")
    assert sum(len(plot.images) for plot in drawn[0].axes) == 1 and len(drawn[0].axes) == 2
    for figure in panels, grid(pd.DataFrame([[1.0, np.nan]]), "A claim", f"{ON_CPU}; {MISSING}"):
        assert figure.title.startswith("Only the CPU's results") and MISSING in figure.title
        assert "A claim" not in figure._repr_html_()
    assert "CPU" not in own_chart("recorded on an H100", MISSING).title


def test_the_title_travels_with_the_image(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", lambda data, metadata, raw: shown.append(metadata))
    own_chart(ON_CPU)._ipython_display_()
    assert shown[0]["image/png"]["title"] == "A claim"


@triton.jit
def fill(out, row, column, stride, rows, columns):
    r, c = row + tl.arange(0, 64)[:, None], column + tl.arange(0, 64)
    tl.store(out + r * stride + c, 1.0, mask=(r < rows) & (c < columns))


def guilty(close_up):
    cells = np.array([list(row) for row in close_up["cells"]])
    return {(close_up["top"] + r, close_up["left"] + c) for r, c in np.argwhere(cells == "3").tolist()}


def overrun_rows():
    fill[(1,)](zeros(4096, 4100), 4064, 2048, 4100, 4099, 2052)


def overrun_columns():
    fill[(1,)](zeros(4096, 4104)[:, :4100], 1000, 4064, 4104, 1005, 4102)


def overrun_vector():
    fill[(1,)](zeros(1_000_000), 0, 999_960, 0, 1, 1_000_003)


def leave_holes(*shape):
    out = empty(*shape)
    out[..., :-2] = 0
    out.sum().item()


@pytest.mark.parametrize(
    ("script", "rows", "columns"),
    [
        (overrun_rows, range(4096, 4099), range(2048, 2052)),
        (overrun_columns, range(1000, 1005), range(4100, 4102)),
        (overrun_vector, range(1_000_000, 1_000_003), [0]),
        (lambda: leave_holes(2, 3, 4100), range(6), range(4098, 4100)),
        (lambda: leave_holes(5000), range(4998, 5000), [0]),
    ],
)
def test_a_thin_fault_gets_a_close_up_of_its_very_elements(checked, drawn, script, rows, columns):
    (finding,) = checked(script).findings
    assert guilty(finding.picture["close_up"]) == {(r, c) for r in rows for c in columns}
    picture(finding)
    assert len(drawn[0].axes) == 2


@pytest.mark.parametrize("script", [lambda: leave_holes(8, 8), lambda: empty(500, 500).sum().item()])
def test_a_fault_that_the_overview_shows_gets_no_close_up(checked, drawn, script):
    picture(*checked(script).findings)
    assert len(drawn[0].axes) == 1


def test_the_pictures_of_a_released_report_still_draw():
    findings = Report.load(Path(__file__).parents[1] / "formats" / "report-1.json").findings
    figures = [picture(finding) for finding in findings if finding.picture]
    assert figures and all(figure.png.startswith(b"\x89PNG") for figure in figures)
