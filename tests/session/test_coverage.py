"""What launches never exercised, by the line of the kernel."""

import json
import pickle
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
import triton
import triton.language as tl

from tilescope.model.coverage import Coverage, Gap
from tilescope.model.options import Limits, Settings
from tilescope.render.coverage import cobertura, coverage_summary, gaps_html, gaps_text
from tilescope.session.coverage import Covering
from tilescope.session.session import Session

pytestmark = pytest.mark.quick


def covered(kernel, *calls, grid=(1,), **settings):
    """Launches a kernel on a tensor of ones, once for each tuple of further arguments."""
    session = Session(Settings(arch="sm90", compiler="off", **settings))
    session.plugins.append(covering := Covering(session))
    with session:
        for arguments in calls:
            kernel[grid](torch.ones(256, device="cuda"), *arguments)
    return covering.result()


def said(kernel, *calls, **settings):
    return [(gap.code, gap.message) for gap in covered(kernel, *calls, **settings).gaps()]


@triton.jit
def total(x, n, NEGATE: tl.constexpr):
    """A docstring is no line."""
    acc = tl.zeros((16,), tl.float32)
    for start in range(0, n, 16):
        i = start + tl.arange(0, 16)
        acc += tl.load(x + i, mask=i < n, other=0.0)
    if NEGATE:
        acc = -acc
    tl.store(x + 255, tl.sum(acc))


LOOP, LOAD = "for start in range(0, n, 16):", "acc += tl.load(x + i, mask=i < n, other=0.0)"


def test_one_round_size_leaves_gaps():
    gaps = covered(total, (16, False)).gaps()
    assert [(gap.code, gap.message) for gap in gaps] == [
        (LOOP, "this loop never made a second trip"),
        (LOAD, "this mask was never false"),
        ("if NEGATE:", "this branch was never taken"),
    ]
    lines = Path(__file__).read_text().splitlines()
    assert all(lines[gap.line - 1].strip() == gap.code and gap.kernel == "total" for gap in gaps)
    assert gaps[0].file.endswith("test_coverage.py")


def test_there_is_no_gap_once_everything_is_exercised():
    assert said(total, (16, False), (20, True)) == []


def test_nothing_is_said_of_the_inside_of_a_loop_that_made_no_trip():
    assert said(total, (0, True)) == [
        (LOOP, "this loop never made a trip"),
        ("if NEGATE:", "this condition was never false"),
    ]


def test_single_trips_in_many_programs_and_launches_are_no_second_trip():
    assert (LOOP, "this loop never made a second trip") in said(total, (16, False), (16, False), grid=(3,))


def test_coverages_merge_in_any_order_and_survive_pickle_and_json():
    first, second = covered(total, (16, False)), covered(total, (20, True))
    before, merged = first.gaps(), Coverage()
    assert merged.gaps() == []
    merged.merge(first)
    merged.merge(pickle.loads(pickle.dumps(second)))
    assert merged.gaps() == [] and first.gaps() == before
    second.merge(Coverage.from_json(json.loads(json.dumps(first.to_json()))))
    assert second == merged


@triton.jit
def tile(x, m, n):
    i, j = tl.arange(0, 4), tl.arange(0, 4)
    rows = i < m
    inside = rows[:, None] & (j[None, :] < n)
    tl.store(x + i[:, None] * 4 + j[None, :], 0.0, inside)


def test_the_comparison_that_was_never_false_is_named():
    store = "tl.store(x + i[:, None] * 4 + j[None, :], 0.0, inside)"
    assert said(tile, (4, 3)) == [("rows = i < m", "the comparison `i < m` was never false")]
    assert said(tile, (4, 4)) == [(store, "this mask was never false")]
    assert said(tile, (0, 3)) == [(store, "this mask was never true")]
    assert said(tile, (4, 3), (3, 4)) == []


@triton.jit
def block(x, m, n):
    p = tl.make_block_ptr(x, (m, n), (4, 1), (0, 0), (4, 4), (1, 0))
    v = tl.load(p, boundary_check=(0, 1))
    tl.store(x + 255, tl.sum(v))


def test_boundary_checks_are_followed_by_axis():
    load, message = "v = tl.load(p, boundary_check=(0, 1))", "this boundary check never left an element out"
    assert said(block, (4, 4)) == [(load, message)]
    assert said(block, (3, 4)) == [(load, f"{message} along axis 1")]
    assert said(block, (3, 4), (4, 3)) == []


@triton.jit
def folded(x, n, LIMIT: tl.constexpr):
    unused = 2 * LIMIT  # noqa: F841
    i = tl.arange(0, 16)
    outside = ~(i < n)
    v = tl.where(outside, 0.0, tl.load(x + i))
    for k in tl.static_range(2):
        tl.store(x + 16 + i, v, mask=k < LIMIT)
    tl.atomic_max(x + 32 + i, v, mask=i < n)


def test_what_the_compiler_folds_or_inverts_is_told_as_it_was_written():
    assert said(folded, (16, 1)) == [
        ("v = tl.where(outside, 0.0, tl.load(x + i))", "this `where` condition was never true"),
        ("tl.atomic_max(x + 32 + i, v, mask=i < n)", "this mask was never false"),
    ]
    assert said(folded, (8, 2)) == [("tl.store(x + 16 + i, v, mask=k < LIMIT)", "this mask was never false")]


@triton.jit
def larger(a, b):
    return tl.where(a > b, a, b)


@triton.jit
def halved(v):
    return v / 2


@triton.jit
def branching(x, n, HALVE: tl.constexpr):
    if tl.program_id(0) >= n:
        return
    v = tl.reduce(tl.load(x + tl.arange(0, 16)), 0, larger)
    if not HALVE:
        v += 1
    else:
        v = halved(v)
    tl.store(x + 16 + tl.program_id(0), v)


def test_branches_early_returns_and_helpers():
    assert said(branching, (2, False), grid=(2,)) == [
        ("def halved(v):", "this function never ran"),
        ("if tl.program_id(0) >= n:", "this branch was never taken"),
        ("v = halved(v)", "this line never ran"),
    ]
    assert said(branching, (2, False), (2, True), grid=(3,)) == []
    assert said(branching, (0, True))[-1][1] == "this line never ran, nor did the next 4 statements"


@triton.jit
def optional(x, mask):
    tl.atomic_add(x, 1.0, mask=mask)


def test_the_launch_happens_once_and_a_mask_of_none_is_no_mask():
    session = Session(Settings(arch="sm90"))
    session.plugins.append(covering := Covering(session))
    with session:
        optional[(3,)](x := torch.zeros(1, device="cuda"), None)
        with pytest.raises(Exception, match=r"power of 2|num_warps"):
            total[(1,)](x, 0, False, num_warps=3)
        assert x.item() == 3
    assert covering.result().gaps() == []  # and the launch that was refused left nothing


def test_a_launch_that_cannot_be_followed_gives_no_false_gap_and_is_not_clean():
    coverage = covered(total, (16, False), (100, True), limits=Limits(max_trips=4))
    (gap,) = coverage.gaps()
    assert gap.message.startswith("what this function did is not known") and "--max-trips" in gap.message
    assert "NOT KNOWN for 1 function" in coverage_summary(coverage)


def test_cobertura_has_lines_and_branches():
    top = ElementTree.fromstring(cobertura(covered(total, (16, False)), Path(__file__).parents[1]))
    counts = [top.get(name) for name in ("lines-covered", "lines-valid", "branches-covered", "branches-valid")]
    assert counts == ["7", "8", "3", "6"] and (top.get("line-rate"), top.get("branch-rate")) == ("0.875", "0.5")
    assert [each.get("filename") for each in top.iter("class")] == ["session/test_coverage.py"]
    half = "50% (1/2)"
    assert [(line.get("hits"), line.get("condition-coverage")) for line in top.iter("line")] == [
        *[("1", None), ("1", None), ("1", half), ("1", None)],
        *[("1", half), ("1", half), ("0", None), ("1", None)],
    ]


def test_text_and_html():
    gaps = [Gap("k", "a.py", 9, "m = i <b", "`i <b` was never false"), Gap("k", "a.py", 10, "if F:", "never taken")]
    assert gaps_text(gaps).splitlines() == [
        "never exercised in k",
        "  --> a.py:9",
        " 9 | m = i <b",
        "   = `i <b` was never false",
        "10 | if F:",
        "   = never taken",
    ]
    assert "<code>i &lt;b</code>" in gaps_html(gaps).markup and "i <b" not in gaps_html(gaps).markup


def test_the_flag_of_check(cli, tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def clear(x, n):\n"
        "    tl.store(x, 0.0, mask=n > 0)\n"
        "clear[(1,)](torch.ones(1, device='cuda'), 2)\n"
    )
    done = cli("check", "--coverage", "out.xml", "script.py")
    assert done.returncode == 0 and "--> script.py:4" in done.stdout and "this mask was never false" in done.stdout
    assert 'filename="script.py"' in (tmp_path / "out.xml").read_text()
