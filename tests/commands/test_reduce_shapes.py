"""reduce, for a comparison that fails."""

import dataclasses
import re
import sys
from pathlib import Path

import pytest

import tilescope
from tilescope.commands.reduce.sizes import Sizes
from tilescope.commands.reduce.standalone import relocated
from tilescope.commands.reduce.symptoms import Symptom, Symptoms
from tilescope.model.options import Settings
from tilescope.runner.script import run_script
from tilescope.runner.subject import read_script
from tilescope.session.session import Session

KERNEL = """\
import torch
import triton
import triton.language as tl


@triton.jit
def row_mean(x, y, n, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        total = tl.load(x + tl.program_id(0) * n + columns, columns < n, 0.0)
    tl.store(y + tl.program_id(0), tl.sum(total) / n)


def mean(x):
    y = x.new_empty(len(x))
    row_mean[(len(x),)](x, y, x.shape[1], BLOCK=64)
    return y
"""
TEST = """
torch.manual_seed(64)
x = torch.rand(64, 1000, device="cuda")
"""
ASSERTS = "torch.testing.assert_close(mean(x), x.sum(1) / 1000)\n"
PRINTS = "print((mean(x) - x.sum(1) / 1000).abs().max().item())\n"


def report_of(path):
    session = Session(Settings(None, None))
    run_script(session, path, (), lambda: 2)
    del sys.modules["rows"]
    return session.report


@pytest.mark.slow
def test_sizes_shrink_and_the_fix_still_passes(cli, tmp_path):
    (tmp_path / "rows.py").write_text(KERNEL)
    (tmp_path / "bug.py").write_text("import torch\nfrom rows import mean\n" + TEST + ASSERTS)
    (tmp_path / "out").mkdir()
    done = cli("reduce", "-o", "out/small.py", "bug.py")
    assert done.returncode == 0 and "1000 -> 104, 64 -> 16" in done.stdout and "Only shapes" in done.stdout
    assert "Wrong elements: 16 of 16, from 64 of 64" in done.stdout
    small = tmp_path / "out/small.py"
    assert "manual_seed(64)" in small.read_text() and str(tmp_path) not in small.read_text()
    assert report_of(small).kinds == {"mismatch"}
    (tmp_path / "rows.py").write_text(KERNEL.replace("total = tl.load", "total += tl.load"))
    assert report_of(small).exit_status() == 0


def test_a_printed_error_shrinks_and_files_are_left_alone(tmp_path):
    log = tmp_path / "log"
    (tmp_path / "bug.py").write_text(KERNEL + TEST + PRINTS + f"open({str(log)!r}, 'w').write(str(x.numel()))\n")
    result = tilescope.reduce(tmp_path / "bug.py")
    assert result.finished and result.finding is None and result.sizes == {1000: 104, 64: 16}
    assert KERNEL in result.script and "Only shapes" in result._repr_html_()
    assert not log.exists()


@pytest.mark.slow
def test_a_timeout_leaves_a_script(tmp_path):
    (tmp_path / "bug.py").write_text(KERNEL + TEST + ASSERTS)
    result = tilescope.reduce(tmp_path / "bug.py", output=tmp_path / "small.py", kind="mismatch", timeout=0)
    assert not result.finished and result.finding.kind == "mismatch" and "cut short" in repr(result)
    assert (tmp_path / "small.py").read_text() == result.script == KERNEL + TEST + ASSERTS


def test_a_printed_error_that_the_script_accepts_is_not_reduced(tmp_path):
    (tmp_path / "ok.py").write_text(KERNEL + TEST + PRINTS + "assert (mean(x) - x.mean(1)).abs().max() < 10\n")
    with pytest.raises(tilescope.TilescopeError, match="nothing to reduce"):
        tilescope.reduce(tmp_path / "ok.py")


@pytest.mark.quick
@pytest.mark.parametrize(
    "text",
    [
        "x = torch.randn(«64», «4») ** 4; x.transpose(4, 2); y = x / «64» ** 0.5",
        "B, T = «4», «1 << 6»; BLOCK = 64; seed = 64",
        "é = f(«4», «64»); k[(1,)](x, «64», BLOCK_M=64, num_warps=4)",
        "assert_close(f(randn(«64»)), y, atol=64); assert error < 64; np.random.default_rng(64)",
        "@pytest.mark.parametrize('b, n', [(«4», «64»)])\ndef test_tiles(b, n): ...",
        "def check_tiles(n=«64»): ...\ncheck_tiles(«64»)",
        "W = 64\n@triton.autotune([Config({'B': 64})])\n@triton.jit\ndef k(x, n=64): W + 64\nrandn(«64»)",
        "def wrapper(x): k[(cdiv(len(x), 64),)](x, 64)\nwrapper(randn(«64»))",
    ],
)
def test_only_the_sizes_of_test_code_change(text):
    expected = re.sub("«(.*?)»", lambda marked: "2" if marked[1] == "4" else "16", text)
    assert Sizes(re.sub("[«»]", "", text), {4, 64}).text({64: 16, 4: 2}) == expected


@pytest.mark.quick
@pytest.mark.parametrize(
    "use, free", [("tril(96)", []), ("mul(0.03125)", [128]), ("roll(127)", [32]), ("t()", [128, 32])]
)
def test_a_size_stays_if_another_number_was_worked_out_from_it(use, free):
    assert Sizes(f"ones(32, 128).{use}", ()).values == free


@pytest.mark.quick
def test_smaller_sizes_keep_remainders_powers_of_two_and_divisors():
    sizes = Sizes("ones(1000, 4096, 18, 6)", ())
    assert {n % 128 for n in sizes.smaller(1000, {}, {32, 128})} == {1000 % 128}
    assert sizes.smaller(4096, {}, {512}) == [512, 1024, 2048]
    assert sizes.smaller(18, {}, ()) == [] and sizes.smaller(18, {6: 2}, ()) == [2]


@pytest.mark.quick
@pytest.mark.parametrize(
    "change, alike",
    [
        ({"wrong": 1, "error": 0.5}, True),
        ({"wrong": 11}, False),
        ({"error": 3.0}, False),
        ({"error": 0.01}, False),
        ({"not_finite": (True, False)}, False),
        ({"passes": True}, False),
    ],
)
def test_another_failure_is_not_the_same(change, alike):
    key, first = ((("a.py", 1),), 0), Symptom(100, 10, 1.0, (False, False), passes=False, decides=False)
    assert Symptoms({key: dataclasses.replace(first, **change)}).are_like(Symptoms({key: first})) == alike
    assert not Symptoms({((("a.py", 2),), 0): first}).are_like(Symptoms({key: first}))


def test_a_moved_script_keeps_its_docstring_and_its_files(tmp_path):
    (tmp_path / "a.py").write_text('"""Doc."""\nfrom __future__ import annotations\nhere = __file__\n')
    (tmp_path / "out").mkdir()
    names = {"__file__": str(tmp_path / "out/b.py")}
    exec(relocated(read_script(tmp_path / "a.py"), tmp_path / "out/b.py", False), names)
    assert names["__doc__"] == "Doc." and Path(names["here"]).samefile(tmp_path / "a.py")
