"""`torch.compile` generates the GPU's kernels, and they are checked."""

import subprocess
import sys
from pathlib import Path

import compiled_cases as cases
import pytest
import torch
import triton
import triton.language as tl
from support import slow

import tilescope.report
from tilescope.model.options import Limits, Settings
from tilescope.runner.script import run_script
from tilescope.session.session import Session
from tilescope.util.errors import KernelFailed

pytestmark = [
    pytest.mark.skipif(torch.__version__ < "2.10", reason="an older torch runs the function as it is"),
    pytest.mark.filterwarnings("ignore:flex_attention called without"),
]
OUTPUT_CODE = (Path(__file__).parent / "output_code.txt").read_text()  # torch 2.11 wrote it on an H200


def checked(function, **settings):
    with Session(Settings(arch="sm90", **settings)) as session:
        function()
    return session.report


@pytest.mark.parametrize(
    "case, kernel",
    [
        ("graph_break", "cumsum"),
        ("copy_to_host", "sin"),
        slow("in_place", "add"),
        ("own_kernel", "scale"),
        ("dynamic_shapes", "softmax"),
        slow("convolution", "max_pool2d"),
        slow("embedding_and_loss", "log_softmax"),
        slow("transformer", "layer_norm_backward"),
        slow("dropout", "dropout_backward"),
        slow("asks_about_the_gpu", "triton_"),
        slow("checkpoint_and_function", "cos"),
        slow("triton_op", "scale"),
        slow("module_method", "triton_"),
        slow("in_a_cuda_graph", "sin"),
        slow("optimizer", "triton_"),
        slow("autocast", "silu_backward"),
        slow("max_autotune", "tem_fused_mm"),
        slow("flex_backward", "flex_attention_backward"),
    ],
)
def test_a_correct_model_is_clean(case, kernel):
    report = checked(getattr(cases, case))
    assert not report.findings and not report.unchecked, str(report)
    assert any(kernel in launch["kernel"] for launch in report.launches), report.launches


def test_all_configs_are_inductors_too():
    def run():
        cases.agree(lambda x: x.sin(), cases.randn(3000).detach())

    first, every = checked(run, limits=Limits(max_configs=1)), checked(run)
    assert first.unchecked_configs > 0 and first.exit_status() == 2 and every.unchecked_configs == 0
    assert len(every.launches) == len(first.launches) + first.unchecked_configs and every.exit_status() == 0


def test_a_finding_shows_the_generated_line_and_the_models():
    def lookup(table, ids):
        return table[ids]

    def run():
        with pytest.raises(KernelFailed):
            torch.compile(lookup)(torch.ones(10, 8, device="cuda"), torch.tensor([1, 12], device="cuda"))

    (finding,) = checked(run).findings
    (generated,) = finding.related
    assert finding.code == "return table[ids]" and finding.file.endswith("test_torch_compile.py")
    assert generated.file.startswith("inductor/output_code_") and "tl.device_assert" in generated.code


@pytest.mark.slow
def test_a_generated_kernel_is_reduced_and_its_page_names_the_models_line(tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import torch\nlookup = torch.compile(lambda table, ids: table[ids] * 2)\n"
        "lookup(torch.ones(10, 8, device='cuda'), torch.tensor([1, 12], device='cuda'))\n"
    )
    small = tilescope.reduce(script, arch="sm90").script
    assert "< 10" in small and "tl.store" not in small and "inductor" not in small
    assert "model.py:2</code>" in tilescope.report.investigate(script, arch="sm90").verdict().markup


SHIFT = """\
import torch, triton, triton.language as tl

@triton.jit
def shift(x):
    tl.store(x + tl.arange(0, 32), tl.load(x + tl.arange(0, 32)) - 0.5)

def model(x):
    y = x.sin()
    shift[(1,)](y)
    return y

x = torch.randn(32, device="cuda")
torch.testing.assert_close(torch.compile(model)(x), x.sin() + 0.5)
"""


@pytest.mark.slow
def test_explain_mends_the_original_of_a_copied_kernel(tmp_path):
    (tmp_path / "model.py").write_text(SHIFT)
    first = tilescope.explain(tmp_path / "model.py", arch="sm90").suspects[0]
    assert (Path(first.file).name, first.line) == ("model.py", 5) and first.patch


@triton.jit
def overrun(x):
    tl.store(x + tl.arange(0, 128), 1.0)


def test_a_finding_in_a_copied_kernel_shows_the_original():
    (finding,) = checked(lambda: torch.compile(lambda x: overrun[(1,)](x))(torch.ones(100, device="cuda"))).findings
    assert finding.kind == "out-of-bounds"
    assert Path(finding.file).name == Path(__file__).name and "tl.store" in finding.code and not finding.related


@pytest.mark.parametrize("stage", ["compile_fx", "compile_fx_inner"])
def test_what_cannot_be_generated_runs_as_it_is_and_says_why(monkeypatch, stage):
    def fail(*args, **kwargs):
        raise NotImplementedError("no lowering")

    monkeypatch.setattr(f"torch._inductor.compile_fx.{stage}", fail)
    report = checked(lambda: cases.agree(lambda x: x.sin() + torch.ones(3, device="cuda"), cases.randn(3)))
    assert not report.launches and report.exit_status() == 2 and "no lowering" in report.unchecked[0].reason


def test_a_graph_made_for_the_host_does_not_pass_for_the_gpus():
    def run():
        compiled = torch.compile(lambda x: x.sin())
        compiled(torch.ones(3))
        compiled(torch.ones(3, device="cuda"))

    assert "on the host" in checked(run).unchecked[0].reason


def test_a_function_that_only_we_keep_from_compiling_is_unchecked():
    def model(x):
        for _ in range(2):
            x = x.sin().cpu().cuda()
        return x

    report = checked(lambda: torch.compile(model)(torch.ones(3, device="cuda")))
    assert "give up on model" in report.unchecked[0].reason


@pytest.mark.parametrize("mask, kinds", [("xmask", set()), ("None", {"out-of-bounds", "uninitialised"})])
def test_output_code_runs_as_it_stands(tmp_path, mask, kinds):
    script, line = tmp_path / "output_code.py", f"tl.store(out_ptr0 + (x0), tmp4, {mask})"
    script.write_text(OUTPUT_CODE.replace("tl.store(out_ptr0 + (x0), tmp4, xmask)", line))
    session = Session(Settings(arch="sm90"))
    run_script(session, script, (), lambda: 2)
    report = session.report
    assert len({launch["kernel"] for launch in report.launches}) == 2
    assert not report.unchecked and report.kinds == kinds, str(report)
    assert all((Path(each.file).name, each.code) == (script.name, line) for each in report.findings[:1])


def test_uncompiled_flex_attention_is_torchs_own_ops():
    def run():
        q, k, v = inputs = [cases.randn(1, 1, 8, 16) for _ in range(3)]
        results = cases.flex_attention(q, k, v), torch.nn.functional.scaled_dot_product_attention(q, k, v)
        assert results[0].is_cuda
        torch.testing.assert_close(*([each, *torch.autograd.grad(each.sum(), inputs)] for each in results))

    assert checked(run).exit_status() == 0


def test_dynamo_is_not_imported_for_nothing():
    code = "import sys, torch, tilescope\nwith tilescope.checking(): torch.ones(2).cuda() + 1\n"
    subprocess.run([sys.executable, "-c", code + "assert 'torch._dynamo' not in sys.modules"], check=True)
