"""Traces, their comparison, and `check --break`."""

import inspect
import io
import json

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import tilescope
from tilescope import Launch, TilescopeError
from tilescope.cli import main
from tilescope.debugger import divergence, variables


@triton.jit
def scaled(v, by):
    w = v * by
    return w


@triton.jit
def add(p, q):
    both = p + q
    return both


@triton.jit
def row_sums(x_ptr, out_ptr, n, BLOCK: tl.constexpr, SLIP: tl.constexpr):
    row = tl.program_id(0)
    folded = 2 + 3
    twin = row
    dropped = tl.arange(0, BLOCK) - 2  # noqa: F841
    acc = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        pointers = x_ptr + twin * n + cols
        x = tl.load(pointers, mask=cols < n - SLIP * (row == 2), other=0.0)
        acc += scaled(scaled(x, 2.0), 0.5)
    total = tl.reduce(acc, 0, add)
    if row == 3:
        late = total + folded  # noqa: F841
    tl.store(out_ptr + row, total)


X = torch.randn(4, 40, generator=torch.Generator().manual_seed(0))


def sums(BLOCK=16, SLIP=0):
    return Launch.of(row_sums, (4,), X, torch.zeros(4), 40, BLOCK, SLIP)


def line_of(kernel, text):
    lines, start = inspect.getsourcelines(kernel.fn)
    return start + next(i for i, line in enumerate(lines) if text in line)


@pytest.mark.parametrize("release", [None, "3.1.0"])
def test_every_name_has_its_value(release):
    trace = tilescope.trace(sums(), release)
    assert (trace["folded"], trace.value("twin", 2), trace["n"], trace["BLOCK"]) == (5, 2, 40, 16)
    np.testing.assert_array_equal(trace["dropped"], np.arange(16) - 2)
    np.testing.assert_array_equal(trace.value("x", 1, 1), X[1, 16:32])
    np.testing.assert_array_equal(trace.value("pointers", (2, 0, 0), 1), 96 + np.arange(16))
    np.testing.assert_array_equal(trace.value("acc", 1, 1), X[1, :16] + X[1, 16:32])
    assert not trace.value("acc", line=line_of(row_sums, "tl.zeros")).any()
    np.testing.assert_array_equal(trace.value("scaled.w", 0, 0, call=0), 2 * X[0, :16])
    np.testing.assert_array_equal(trace.value("v", 0, 0, call=1), 2 * X[0, :16])
    assert trace["start"] == 32 and trace["late"].moment.program == (3, 0, 0)
    assert [trace.value("total", row) for row in range(4)] == list(
        np.asarray(tilescope.run(sums()).output("out_ptr").values)
    )


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "where", "message"),
    [
        ("nope", {}, "no variable 'nope'; it has x_ptr, .*scaled.w"),
        ("x", {"program": 4}, r"no program 4; .* to \(3, 0, 0\)"),
        ("x", {"iteration": 3}, "no iteration 3 .* it has 0, 1, 2"),
        ("row", {"iteration": 0}, "in no loop"),
        ("acc", {"line": 1}, r"not assigned at line 1, but at \d+, \d+"),
        ("w", {"call": 2}, "it has 0, 1"),
        ("late", {"program": 0}, r"programs that do: \(3, 0, 0\)"),
    ],
)
def test_what_is_not_there_lists_what_is(name, where, message):
    with pytest.raises(TilescopeError, match=message):
        tilescope.trace(sums()).value(name, **where)


@triton.jit
def tickets(counter, out, SIZE: tl.constexpr):
    pid = tl.program_id(0)
    if pid == 1:
        return
    ticket = tl.atomic_add(counter, 1)
    block = tl.make_block_ptr(out, (SIZE,), (1,), (0,), (SIZE,), (0,))
    tile, big = tl.load(block), (pid - 1).to(tl.uint32)  # noqa: F841
    for i in tl.static_range(2):
        j = 0
        while j < pid:
            code = 10 * i + j  # noqa: F841
            j += 1
    tl.store(out + pid, ticket)


def ticketing():
    return Launch.of(tickets, (4,), torch.zeros(1, dtype=torch.int32), torch.zeros(4, dtype=torch.int32), 4)


@pytest.mark.quick
def test_nested_loops_early_returns_and_atomics():
    trace = tilescope.trace(ticketing())
    assert (trace.value("ticket", 3), trace.value("code", 3, (1, 2)), trace["big"]) == (2, 12, 2**32 - 1)
    with pytest.raises(TilescopeError, match=r"it has \(0, 0\), \(0, 1\), \(1, 0\), \(1, 1\)"):
        trace.value("code", 2, (1, 2))


def test_values_beyond_the_budget_are_executed_again(monkeypatch):
    monkeypatch.setattr(variables, "BUDGET", 100)
    monkeypatch.setattr(divergence, "BUDGET", 5000)
    trace = tilescope.trace(sums())
    for trip in (1, 0):
        np.testing.assert_array_equal(trace.value("x", 1, trip), X[1, 16 * trip :][:16])
    comparison = trace.compare(tilescope.trace(sums(SLIP=1)))
    assert (comparison.first.name, comparison.first.iteration, comparison.not_compared) == ("x", (2,), [])


def test_a_block_keeps_the_inputs_of_each_launch(checked):
    def twice():
        x, out = X.clone().cuda(), torch.zeros(4, device="cuda")
        for _ in range(2):
            row_sums[(4,)](x, out, 40, 16, 0)
            x += 1

    report = checked(twice, trace=True)
    assert [trace.value("x", 0, 0)[0] for trace in report.traces] == [X[0, 0], X[0, 0] + 1]
    assert "traces" not in json.dumps(report.to_json()) and not checked(twice).traces


def test_the_first_difference():
    comparison = tilescope.trace(sums()).compare(tilescope.trace(sums(SLIP=1)))
    first = comparison.first
    assert (first.name, first.line) == ("x", line_of(row_sums, "tl.load"))
    assert (first.program, first.iteration, first.element, first.a, first.b) == ((2, 0, 0), (2,), (7,), X[2, 39], 0)
    assert "program (2, 0, 0), iteration 2" in str(comparison) and "<img" in comparison._repr_html_()


def test_other_block_sizes_compare_what_must_agree():
    trace = tilescope.trace(sums())
    same, slipped = (trace.compare(tilescope.trace(sums(8, slip))) for slip in (0, 1))
    assert same.first is None and same.tensors == {"out_ptr": 0} and "acc" in same.not_compared[0]
    assert (slipped.first.name, slipped.first.program) == ("total", (2, 0, 0))


@triton.jit
def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=at < n), mask=at < n)


def test_other_grids_compare_what_is_stored():
    a, b = (tilescope.trace(Launch.of(double, (40 // n,), X[0], torch.zeros(40), 40, n)) for n in (8, 16))
    for comparison in (a.compare(b), b.compare(a)):
        first = comparison.first
        assert (first.name, first.program, first.element, first.count) == ("out_ptr", (4, 0, 0), (32,), 8)
        assert first.line == line_of(double, "tl.store") and "grids" in comparison.not_compared[0]


def test_a_large_launch_runs_only_the_program_asked_for():
    trace = tilescope.trace(Launch.of(double, (2**24,), X[0], torch.zeros(40), 40, 8))
    assert trace.value("at", 2**24 - 1)[-1] == 2**27 - 1


def test_displays():
    x = X.clone()
    x[0, 3] = torch.nan
    trace = tilescope.trace(sums().replace(x_ptr=x))
    figure = trace.value("x", 0, 0).heatmap()
    assert "with NaN" in figure.alt and "CPU" in figure.sources[0]
    assert "cols &lt; n" in trace._repr_html_() and "x_ptr + 0" in trace["x_ptr"]._repr_html_()
    assert type(trace["x"] + 1) is np.ndarray


@pytest.fixture
def debugged(tmp_path, monkeypatch, capfd):
    text = "import torch, triton\nimport triton.language as tl\n"
    text += "".join(inspect.getsource(kernel.fn) for kernel in (scaled, add, row_sums))
    text += "x = torch.arange(160.0, device='cuda')\n"
    text += "for n in (40, 8):\n    row_sums[(4,)](x, torch.empty(4, device='cuda'), n, 16, 0)\n"
    (script := tmp_path / "sums.py").write_text(text)

    def run(at, commands, *options):
        line = next(i for i, line in enumerate(text.splitlines(), 1) if at in line)
        monkeypatch.setattr("sys.stdin", io.StringIO(commands))
        monkeypatch.setattr("signal.signal", lambda *_: None)
        assert main(["check", "--break", f"{script}:{line}", *options, str(script)]) == 0
        output = "".join(capfd.readouterr())
        assert "2 launches" in output
        return output

    return run


def test_break_goes_on_to_the_next_iteration_and_launch(debugged):
    output = debugged("acc +=", "p int(x[0]), int(acc[0])\nc\n" * 4, "--program", "1")
    assert all(f"(Pdb) {pair}" in output for pair in [(40, 0), (56, 40), (72, 96), (8, 0)])
    assert output.count("Stopped in row_sums, program (1, 0, 0), iteration") == 4


def test_break_lists_steps_and_quits(debugged):
    output = debugged("acc +=", "l\ns\np float(by)\nup\np BLOCK\nr\nq\n")
    assert "->\t        acc +=" in output and "-> w = v * by" in output
    assert "(Pdb) 2.0" in output and "(Pdb) 16" in output and output.count("Stopped") == 3


def test_break_shows_only_the_helper_that_is_running(debugged):
    assert debugged("w = v", "c\nwhere\nq\n").rpartition("Stopped")[2].count("scaled()") == 2  # the stop, the stack


def test_break_finds_the_first_program_or_says_why_not(debugged):
    assert debugged("late =", "").count("Stopped in row_sums, program (3, 0, 0)") == 1
    assert "never reached it" in debugged("late =", "", "--program", "0")
    assert "has no program" in debugged("late =", "", "--program", "9")
    assert "in no launched kernel" in debugged("torch.arange", "")
    assert "no statement there" in debugged("both =", "")
