"""What scripts and libraries see of Triton itself: its errors, `triton.compile`, its hooks, and a handle."""

import os
import pickle
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure

import tilescope
from tilescope.util.errors import KernelFailed


@triton.jit
def ramp(N: tl.constexpr):
    return tl.arange(0, N)


@triton.jit(repr=lambda made: f"fill_{made.constants['N']}_{made.signature['start']}")
def fill(out, start, N: tl.constexpr):
    tl.static_assert(N < 64, "too wide")
    tl.store(out + ramp(N), start + ramp(N))


@triton.jit
def product(x, N: tl.constexpr):
    at = x + tl.arange(0, N)[:, None] * N + tl.arange(0, N)
    tl.store(at, tl.dot(tl.load(at), tl.load(at + N * N)))


def zeros(count=8):
    return torch.zeros(count, dtype=torch.int32, device="cuda")


def test_a_compile_error_has_tritons_type_source_and_causes(checked):
    def script():
        with pytest.raises(CompilationError, match=r"tl\.store\(out \+ ramp") as caught:
            fill[(1,)](zeros(), 5, 6)
        for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
            assert isinstance(error, KernelFailed) and error.node.lineno == 3 and error.src.startswith("def fill")
            assert isinstance(error.__cause__, CompilationError) and "def ramp" in error.__cause__.src
            assert isinstance(error.__cause__.__cause__, ValueError) and "power of 2" in str(error.__cause__.__cause__)
        with pytest.raises(CompileTimeAssertionFailure, match="too wide"):
            fill.warmup(zeros(), 5, 64, grid=(1,))
        with pytest.raises(AssertionError, match="power of 2"):
            fill.warmup(zeros(), 5, 8, grid=(1,), num_warps=3)

    assert checked(script).kinds == {"compile-error"}


def test_shared_memory_runs_out_at_the_launch_and_not_before(checked):
    def script():
        x = torch.zeros(2, 128, 128, device="cuda")
        product.warmup(x, 128, grid=(1,), num_warps=16)
        with pytest.raises(triton.OutOfResources) as caught:
            product[(1,)](x, 128, num_warps=16)
        assert caught.value.required > caught.value.limit == 101376 and isinstance(caught.value, KernelFailed)

    assert checked(script, arch="sm86").kinds == {"compile-error"}


def test_a_handle_shows_the_users_file_and_symbol(checked, monkeypatch):
    def script():
        handle = fill[(1,)](zeros(), 5, 8)
        assert handle.name == handle.metadata.name == "fill_8_i32" and ".entry fill_8_i32" in handle.asm["ptx"]
        assert f'"{__file__}":{fill.fn.__code__.co_firstlineno + 3}:' in handle.asm["ttir"]
        monkeypatch.setenv("TRITON_OVERRIDE_ARCH", "sm80")
        assert "cuda:80" in fill.warmup(zeros(), 5, 8, grid=(1,)).asm["ttgir"]

    assert not checked(script).findings


@pytest.mark.parametrize(("count", "kinds"), [(8, set()), (7, {"out-of-bounds"})])
def test_what_triton_compile_gives_is_checked_as_it_was_declared(checked, count, kinds):
    def script():
        types = {"out": "*i32", "start": "i32", "N": "constexpr"}
        source = ASTSource(fill, types, {"N": 8}, {(0,): [["tt.divisibility", 16]]})
        out = zeros(count)
        triton.compile(source)[(1, 1, 1)](out, 1, 8)
        assert out.tolist() == list(range(1, len(out) + 1))

    report = checked(script)
    assert report.kinds == kinds and not report.unchecked


@pytest.mark.parametrize("stage", ["ttir", "ttgir"])
def test_a_file_of_ir_is_launched_and_a_finding_names_its_line(checked, tmp_path, stage):
    path = tmp_path / f"poke.{stage}"
    path.write_text(
        """module attributes {"ttg.num-warps" = 4 : i32, "ttg.num-ctas" = 1 : i32, "ttg.threads-per-warp" = 32 : i32} {
        tt.func public @poke(%out: !tt.ptr<i32>, %at: i32) {
          %place = tt.addptr %out, %at : !tt.ptr<i32>, i32
          tt.store %place, %at : !tt.ptr<i32>
          tt.return
        } }"""
    )

    def script():
        poke, out = triton.compile(str(path)), zeros(4)
        poke[(1, 1, 1)](out, 3)
        assert out.tolist() == [0, 0, 0, 3]
        poke[(1, 1, 1)](out, 4)

    report = checked(script)
    (finding,) = report.findings
    assert (finding.kind, finding.line) == ("out-of-bounds", 4) and finding.file.endswith(path.name)
    assert not report.unchecked


def test_hooks_hear_of_each_compile_and_launch(checked, monkeypatch):
    compiles, launches = [], []
    monkeypatch.setattr(triton.knobs.runtime, "jit_cache_hook", lambda **told: compiles.append(told["compile"]))
    monkeypatch.setattr(triton.knobs.runtime, "launch_enter_hook", lambda told: launches.append(told.get()["name"]))

    def script():
        out = zeros()
        handle, _ = (fill[(1,)](out, start, 8) for start in (2, 3))
        assert len(compiles) == 1 and launches == ["fill_8_i32"] * 2
        assert fill.preload(compiles[0]["specialization_data"]).hash == handle.hash
        handle.run(1, 1, 1, 0, handle.function, handle.packed_metadata, None, None, None, out.data_ptr(), 7, 8)
        assert out[0] == 7

    assert len(checked(script).launches) == 3 and not fill.device_caches


CHILD = """
import os, sys, torch, triton, triton.language as tl

@triton.jit
def show(x):
    tl.device_print("x", tl.load(x + tl.arange(0, 2)))
    tl.store(x + 2, 0)

show[(1,)](torch.tensor([5, 6], device="cuda"))
sys.stdout.flush()
"""


@pytest.mark.parametrize("ending", ["", pytest.param("os._exit(0)", marks=pytest.mark.slow)])
def test_a_child_process_is_checked_or_said_not_to_be(checked, tmp_path, ending):
    (tmp_path / "child.py").write_text(CHILD + ending)

    def script():
        printed = subprocess.check_output([sys.executable, tmp_path / "child.py"], text=True)
        assert printed == "pid (0, 0, 0) idx (0) x: 5\npid (0, 0, 0) idx (1) x: 6\n"

    report = checked(script)
    assert (report.kinds, "has not reported" in str(report)) == (
        (set(), True) if ending else ({"out-of-bounds"}, False)
    )


@triton.jit
def spread_out(out):
    value = tl.arange(0, 16)
    tl.store(
        out + tl.arange(0, 16),
        value,
    )


def test_a_call_that_spans_lines_is_shown_whole(checked):
    report = checked(lambda: spread_out[(1,)](zeros()))
    assert [finding.code for finding in report.findings] == ["tl.store(out + tl.arange(0, 16), value)"]


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2"])
def test_a_file_of_ir_takes_its_own_floats_and_blames_the_launching_line_for_others(name, tmp_path):
    @triton.jit
    def put(out, value):
        tl.store(out, value)

    dtype, path = getattr(torch, name), tmp_path / "put.ttir"
    path.write_text(tilescope.compile(tilescope.Launch.of(put, (1,), torch.zeros(4).to(dtype), 2.0)).stages["ttir"])
    with tilescope.checking() as report:
        out = torch.zeros(4, device="cuda").to(dtype)
        triton.compile(str(path))[(1, 1, 1)](out, 2.0)
    assert out[0].item() == 2 and not report.findings and not report.unchecked
    with tilescope.checking() as report:
        triton.compile(str(path))[(1, 1, 1)](torch.zeros(4, dtype=torch.int64, device="cuda"), 2.0)
    assert [(each.kind, os.path.abspath(each.file)) for each in report.findings] == [("launch", __file__)]
