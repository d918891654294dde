"""The live heatmap, in a real browser: on a saved page with no network, and in JupyterLab."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from nbformat.v4 import new_code_cell, new_notebook, new_output
from playwright.sync_api import expect
from support import gpu, zeros

import tilescope
from tilescope import report
from tilescope.render import pages

ROOT = Path(__file__).parents[2]
expect.set_options(timeout=120_000)  # so that a busy machine fails no test


@triton.jit
def copy_rows(x, out, WIDTH: tl.constexpr):
    i = tl.program_id(0) * 4 * WIDTH + tl.arange(0, 4 * WIDTH)
    tl.store(out + i, tl.load(x + i) + tl.where(i == 9 * WIDTH + 5, 8.0, 0.0))


@triton.jit
def overlap(out):
    tl.store(out + tl.program_id(0) * 8 + tl.arange(0, 16), tl.program_id(0).to(tl.float32))


def spoilt_copy(shape=(16, 32)):
    """Program 2 adds 8 to element 293, which holds 293."""
    x = torch.arange(512.0).reshape(shape)
    return tilescope.run(tilescope.Launch.of(copy_rows, (4,), x, torch.zeros_like(x), 32).expecting(out=x)).error("out")


def page_of(*shown):
    outputs = [new_output("display_data", {"text/html": each._repr_html_()}) for each in shown]
    return pages.page(new_notebook(cells=[new_code_cell("draw()", outputs=outputs)]), "page")


@pytest.fixture
def visit(browser, tmp_path):
    contexts, complaints = [], []

    def visit(shown, **settings):
        (tmp_path / "page.html").write_text(page_of(shown), "utf-8")
        contexts.append(browser.new_context(offline=True, **settings))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((tmp_path / "page.html").as_uri())
        expect(page.locator(".answer")).to_contain_text("Point at a cell")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not complaints


def spot(canvas, down, across):
    box = canvas.bounding_box()
    return {"x": box["width"] * across, "y": box["height"] * down}


def outlined_rows(canvas):
    """Gives the first and the last row that the outline covers, as shares of the height."""
    return canvas.evaluate(
        """canvas => {
            const image = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const words = new Uint32Array(image.data.buffer);
            return [words.indexOf(0xff5fd612), words.lastIndexOf(0xff5fd612)].map(at => at / words.length);
        }"""
    )


def test_a_cell_tells_its_index_its_values_and_its_writer(visit):
    page = visit(report.heatmaps({"rows 8 on": spoilt_copy()[8:]}, "One is wrong"))
    page.locator("canvas").hover(position=spot(page.locator("canvas"), 1.5 / 8, 5.5 / 32))
    line = copy_rows.fn.__code__.co_firstlineno + 3
    answer = r"out\[9, 5\]: value 301, expected 293, error 8\. Written by program \(2, 0, 0\), at .*test_live.py:"
    expect(page.locator(".answer")).to_contain_text(re.compile(answer + str(line)))


@pytest.mark.parametrize("settings", [{}, {"viewport": {"width": 390, "height": 800}, "has_touch": True}])
def test_a_click_or_a_tap_outlines_the_program_and_marks_the_line(visit, settings):
    page = visit(report.heatmaps({"a": spoilt_copy(), "b": spoilt_copy()}, "Two"), color_scheme="dark", **settings)
    first, second = page.locator("canvas").all()
    (first.tap if settings else first.click)(position=spot(first, 10.5 / 16, 0.5))
    expect(page.locator(".marked")).to_contain_text("tl.store(out + i")
    assert outlined_rows(second) == pytest.approx([0.5, 0.75], abs=0.01)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert not settings or all(
        min(b.bounding_box()[side] for side in ("width", "height")) >= 44 for b in page.locator("button").all()
    )


def test_keys_move_zoom_and_step_through_a_tensor_of_rank_4(visit):
    page = visit(report.heatmaps({"a": spoilt_copy((2, 2, 4, 32))}, "Rank 4"))
    for key, index in [("w", "1, 0, 1, 5"), ("ArrowRight", "1, 0, 1, 6"), ("PageDown ArrowDown", "0, 0, 0, 0")]:
        for each in key.split():
            page.locator("canvas").press(each)
        expect(page.locator(".answer")).to_contain_text(f"out[{index}]")
    page.get_by_label("axis 0").fill("1")
    page.get_by_label("Next slice").click()
    assert page.locator(".down span").all_inner_texts() == ["12", "13", "14", "15"]


def test_a_huge_error_is_pooled_by_its_worst_element_and_stays_small(visit):
    right = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
    actual = right * np.float32(1 + 1e-6)
    actual[3001, 77], right[3001, 77], actual[100, 4000] = 5, 2, right[100, 4000] + 1
    figure = report.heatmaps({"large": report.Measured.between(actual, right, name="y")}, "Large")
    assert len(page_of(figure)) < 1e6
    page = visit(figure)
    page.locator("canvas").hover(position=spot(page.locator("canvas"), 112 / 4096, 4016 / 4096))
    expect(page.locator(".answer")).to_contain_text(re.compile(r"y\[100, 4000\].*error 1\..*worst of 32 × 32"))
    page.get_by_text("Worst element").click()
    page.locator("canvas").press("ArrowLeft")
    expect(page.locator(".answer")).to_contain_text("y[3001, 76]")
    page.locator("canvas").press("ArrowRight")
    expect(page.locator(".answer")).to_have_text("y[3001, 77]: value 5, expected 2, error 3.")


def test_a_page_that_would_pass_3_mb_keeps_some_figures_as_pictures():
    noise = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    page = page_of(*[report.heatmaps({"a": report.Measured.between(*noise)}, "Noise")] * 6)
    assert len(page.encode()) < 3e6 and page.count("<img") == 6 and 0 < page.count("</tilescope-heatmap>") < 6


def test_names_stay_text_and_print_gets_the_picture(visit):
    name = "</script><img src=x onerror=alert(1)>"
    page = visit(report.heatmaps({name: report.Measured.between(np.eye(2), np.ones(2), name=name)}, name))
    page.get_by_text("Worst element").click()
    expect(page.locator(".answer")).to_contain_text(f"{name}[0, 1]")
    assert page.locator("img").count() == 1 and not page.locator("img").is_visible()
    page.emulate_media(media="print")
    assert page.locator("img").is_visible() and not page.locator("canvas").is_visible()


def overrun():
    copy_rows[(4,)](gpu(15, 32), zeros(16, 32), 32)


def race():
    overlap[(2,)](out := zeros(24))
    out.tolist()


def mismatch():
    copy_rows[(4,)](x := torch.arange(512.0, device="cuda").reshape(16, 32), out := zeros(16, 32), 32)
    torch.testing.assert_close(out, x)


@pytest.mark.parametrize(
    "script, answer",
    [
        (overrun, r"x\[15, 0\]: accessed, but outside the tensor\. Loaded by program \(3, 0, 0\), lane 96,"),
        (race, r"out\[8\]: .* Stored by program \(1, 0, 0\), lane 0, .* Also used by program \(0, 0, 0\)"),
        (mismatch, r"\[9, 5\]: value 301, expected 293, error 8\. Written by program \(2, 0, 0\)"),
    ],
)
def test_the_picture_of_a_stored_finding_answers_too(visit, script, answer):
    with pytest.raises(AssertionError) if script is mismatch else open(os.devnull), tilescope.checking() as checked:
        script()
    page = visit(report.picture(tilescope.Report.from_json(json.loads(json.dumps(checked.to_json()))).findings[0]))
    page.locator("button").first.click()
    expect(page.locator(".answer")).to_contain_text(re.compile(answer))


def test_a_headless_run_shows_the_default_of_a_control():
    assert report.control(lambda stages: stages * 10, "Stages", [1, 2, 3], 2) == 20


FIRST_INVESTIGATION = """\
import tilescope
from cases.barrier_scratch import kernels
from tilescope import report

gpu, launch = tilescope.Recordings(RECORDINGS), kernels.with_scratch(1, 4096, 64, 0).replace(num_stages=2)


def draw(release):
    return report.heatmaps({"GPU": gpu.run(launch, release, keep=1).error("out")[0, :64]}, f"Triton {release}")


display(draw("3.1.0"))
report.control(draw, "Release", ["3.1.0", "3.6.0"], "3.1.0")
"""


def worst_of_the_first_investigation():
    from cases.barrier_scratch import kernels

    launch = kernels.with_scratch(1, 4096, 64, 0).replace(num_stages=2)
    recorded = tilescope.Recordings(ROOT / "notebooks/cases/barrier_scratch/recordings").run(launch, "3.1.0", keep=1)
    row, column = divmod(int(recorded.error("out").values[0, :64].argmax()), 64)
    return re.compile(rf"out\[0, {row}, {column}\]: .*Written by program \(0, 0, 0\), at \S*kernels.py:\d+")


@pytest.mark.pages
@pytest.mark.parametrize("phone", [False, True])
def test_a_reader_of_the_first_page_finds_the_worst_element_and_its_program(browser, tmp_path, phone):
    if not (saved := ROOT / "build/outputs/01_barrier_scratch.html").exists():
        pytest.skip("run `make test-notebooks` first")
    (tmp_path / "alone.html").write_bytes(saved.read_bytes())
    settings = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "color_scheme": "dark"} if phone else {}
    page = browser.new_context(offline=True, **settings).new_page()
    page.goto((tmp_path / "alone.html").as_uri())
    figure = page.locator("tilescope-heatmap").first
    button = figure.get_by_text("Worst element")
    button.tap() if phone else button.click()
    expect(figure.locator(".answer")).to_contain_text(worst_of_the_first_investigation())
    expect(figure.locator(".marked")).to_contain_text("tl.store(out")
    assert not page.get_by_text("All investigations").is_visible()
    page.goto(saved.as_uri())
    page.get_by_text("All investigations").click()
    assert page.url.endswith("/index.html")


@pytest.fixture
def lab(tmp_path):
    """Starts a JupyterLab of its own on a free local port, and gives its address."""
    folders = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("RUNTIME", "CONFIG", "DATA")}
    paths = {
        "PYTHONPATH": str(ROOT / "notebooks"),
        "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"],
    }
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url=None"]
    flags += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.extension_manager=readonly"]
    command = [sys.executable, "-m", "jupyterlab", *flags]
    server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders | paths, stderr=subprocess.DEVNULL)
    try:
        while not (found := [file for file in tmp_path.glob("RUNTIME/jpserver-*.json") if file.stat().st_size]):
            assert server.poll() is None
            time.sleep(0.2)
        yield json.loads(found[0].read_text())
    finally:
        server.terminate()
        server.wait()


def test_in_jupyterlab_a_figure_answers_and_its_control_redraws_it(browser, lab, tmp_path):
    code = FIRST_INVESTIGATION.replace("RECORDINGS", repr(str(ROOT / "notebooks/cases/barrier_scratch/recordings")))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(new_notebook(cells=[new_code_cell(code)], metadata=kernel), tmp_path / "first.ipynb")
    page = browser.new_context(viewport={"width": 1300, "height": 1600}).new_page()
    page.set_default_timeout(120_000)
    page.goto(f"{lab['url']}lab/tree/first.ipynb?token={lab['token']}")
    # A cell that is run before the notebook has its kernel makes JupyterLab ask which kernel to use.
    page.add_locator_handler(page.locator(".jp-Dialog .jp-mod-accept").first, lambda button: button.click())
    page.get_by_text(re.compile(r"ipykernel\) \| Idle")).wait_for()
    while not re.search(r"\[\d", page.locator(".jp-InputPrompt").first.inner_text()):  # a starting kernel takes no cell
        if "*" not in page.locator(".jp-InputPrompt").first.inner_text():
            page.locator(".jp-Cell .cm-content").first.click()
            page.keyboard.press("Control+Enter")
        page.wait_for_timeout(500)
    plain, controlled = (page.locator("tilescope-heatmap").nth(n) for n in (0, 1))
    plain.locator("canvas").press("w")
    expect(plain.locator(".answer")).to_contain_text(worst_of_the_first_investigation())
    page.locator(".widget-dropdown select").select_option(label="3.6.0")
    expect(controlled.locator(".title")).to_have_text("Triton 3.6.0")
