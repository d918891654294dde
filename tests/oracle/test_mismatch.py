"""A comparison of a kernel's results that raises is a finding."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap
import weakref

import pytest
import torch
from support import slow

import corpus
import tilescope
from tilescope.model.findings import Report
from tilescope.model.options import Settings
from tilescope.render.accesses import picture
from tilescope.runner.script import run_script
from tilescope.session.plugins import Plugin
from tilescope.session.session import Session

HEAD = """\
import sys, numpy as np, torch, triton, triton.language as tl, triton.testing, torch.nn.functional as F
from numpy.testing import assert_allclose
from torch.testing import assert_close

@triton.jit
def double(x_ptr, y_ptr, slip, N: tl.constexpr):
    at = tl.program_id(0) * 2 * N + tl.arange(0, 2 * N)
    tl.store(y_ptr + at, tl.load(x_ptr + at) * 2 + tl.where(tl.program_id(0) == 2, slip, 0.0))

def run(x, slip=1.0):
    y = torch.empty_like(x)
    double[(4,)](x, y, slip, N=16)
    return y

torch.manual_seed(0)
x = torch.randn(8, 16, device="cuda")
ref = x * 2
"""
STORE, LAUNCH = 8, 12
FAILING = [
    "assert_close(out, ref)",
    "assert_close(ref, out, rtol=0, atol=1e-3)",
    "assert_close({'a': [out]}, {'a': [ref]})",
    "triton.testing.assert_close(out, ref)",
    "assert_allclose(out.cpu().numpy(), ref.cpu().numpy(), atol=1e-3)",
    "np.testing.assert_array_equal(out.cpu().numpy().T, ref.cpu().numpy().T)",
    "np.testing.assert_array_almost_equal(out.cpu(), ref.cpu())",
    "assert np.allclose(out.cpu().numpy(), ref.cpu().numpy())",
    "assert np.array_equal(out.cpu().numpy(), ref.cpu().numpy())",
    "assert torch.allclose(out, ref)",
    "assert out.isclose(ref).all()",
    "assert torch.equal(out.half(), ref.half())",
    "assert (out == ref).all()",
    "assert not (out != ref).any()",
    "assert (out - ref).abs().max() < 1e-3",
    "assert ((out - ref).abs() <= 1e-3 + 1e-3 * ref.abs()).all()",
    "assert out.sub_(ref).abs_().max().item() < 1e-3",
    "assert torch.linalg.norm(ref - out) / ref.norm() < 1e-3",
    "assert F.mse_loss(out, ref) < 1e-6",
    "assert F.cosine_similarity(out.flatten(), ref.flatten(), dim=0) > 0.9999",
    "err = (out - ref).abs().mean().item()\nok = err < 1e-3\nout.zero_()\nassert ok, err",
    "if not torch.allclose(out, ref):\n    raise RuntimeError('wrong')",
    "if (out - ref).abs().max() > 1e-3:\n    sys.exit(1)",
    "sys.exit(0 if torch.allclose(out, ref) else 1)",
    "def gap(a, b):\n    return (a - b).abs().max().item()\nassert gap(out, ref) < 1e-3",
    "def need(ok):\n    assert ok\nneed(torch.allclose(out, ref))",
    "bad = []\nif not torch.allclose(out, ref):\n    bad.append('out')\nassert not bad",
    "try:\n    assert_close(out, ref)\nexcept AssertionError:\n    sys.exit(1)",
]


class Listening(Plugin):
    def __init__(self, heard):
        self.heard, self.failures = heard, []

    def on_comparison(self, comparison):
        self.heard.append(comparison)

    def on_assertion_failure(self, comparison):
        self.failures.append(comparison)


@pytest.fixture
def check(tmp_path):
    def check(body):
        path, session, heard = tmp_path / "script.py", Session(Settings()), []
        path.write_text(HEAD + textwrap.dedent(body) + "\n")
        session.plugins.append(Listening(heard))
        run_script(session, path, [], lambda: 0)
        return session, heard

    return check


@pytest.mark.quick
@pytest.mark.parametrize("test", FAILING)
def test_what_people_write(check, test):
    session, heard = check(f"out = run(x)\n{test}")
    [finding] = session.report.findings
    assert (finding.kind, session.report.exit_status(), session.report.unchecked) == ("mismatch", 1, [])
    assert (finding.details["wrong"], finding.details["programs"]) == (32, [[2, 0, 0]])
    assert {STORE, LAUNCH} <= finding.lines
    assert heard == session.plugins[0].failures and heard[0].raised
    assert (heard[0].actual - heard[0].expected).max() == pytest.approx(1, abs=0.01)

    session, heard = check(f"out = run(x, 0.0)\n{test}")
    assert session.report.exit_status() == 0
    assert [comparison.passes for comparison in heard] == [True]


@pytest.mark.parametrize(
    "body",
    [
        "print((out - ref).abs().max())",
        "print(f'{(out - ref).norm():.3f}')",
        "try:\n    assert_close(out, ref)\nexcept AssertionError:\n    pass",
    ],
)
def test_a_failure_that_does_not_escape_changes_nothing(check, body):
    session, [comparison] = check(f"out = run(x)\n{body}")
    assert session.report.exit_status() == 0 and not session.plugins[0].failures
    assert not pickle.loads(pickle.dumps(comparison)).passes


@pytest.mark.quick
@pytest.mark.parametrize(
    "body",
    [
        "assert out.shape == (1,)",
        "assert len(sys.argv) == 7",
        "assert_close(x, ref)",
        "assert_close(out, ref[:4])",
        "assert err > 0 or 1 / 0\nprint(err / 0)",
        "assert not torch.allclose(out, out.clone())",
    ],
)
def test_other_exceptions_are_no_mismatch(check, body):
    session, _ = check(f"out = run(x)\nerr = (out - ref).abs().max().item()\n{body}")
    assert not session.report.findings and session.report.exit_status() == 2


def test_arithmetic_is_no_comparison(check):
    _, heard = check("""
        out = run(x)
        print((out - out.mean(1, keepdim=True)).square().mean().item(), (out - 1).abs().max().item())
        print(((out - x) @ x.T).sum().item(), ((out - x) * x).sum().item(), out - x)
        print(F.mse_loss(out * torch.ones(16, device="cuda", requires_grad=True), x).item())
    """)
    assert heard == []


@pytest.mark.quick
def test_blame_passes_through_torch_ops(check):
    session, _ = check("f = lambda y: torch.cat([y.T.tanh(), x.T]).sum(0).flip(0)\nassert_close(f(run(x)), f(ref))")
    [finding] = session.report.findings
    assert finding.details["programs"] == [[2, 0, 0]] and finding.details["store"]["line"] == STORE
    assert "tile" not in finding.details


def test_blame_passes_through_autograd(check):
    session, _ = check("""
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: run(x, 0.0))
            backward = staticmethod(lambda ctx, dy: run(dy))
        w = x.clone().requires_grad_()
        Double.apply(w.sin()).backward(x)
        assert_close(w.grad, ref * x.cos())
    """)
    [finding] = session.report.findings
    assert (finding.details["launch"], finding.details["programs"]) == (1, [[2, 0, 0]])


def test_an_earlier_launch_answers_for_its_part_of_a_tensor(check):
    session, _ = check("out = run(x)\ndouble[(1,)](x, out, 0.0, N=16)\nassert_close(out, ref)")
    assert session.report.findings[0].details["launch"] == 0


def test_a_long_loop_of_torch_ops_still_leads_to_the_launch(check):
    session, _ = check("out = run(x)\nfor _ in range(2100):\n    out = -out\nassert_close(out, ref)")
    [finding] = session.report.findings
    assert STORE in finding.lines and "programs" not in finding.details


def test_a_constant_counts_only_if_it_raises(check):
    session, heard = check("out = run(x * 0).to(torch.int8)\nprint((out == 300).any())\nassert (out == 0).all()")
    assert len(heard) == 1 and session.report.findings[0].details["wrong"] == 32


@pytest.mark.parametrize(
    "test",
    [
        "assert np.abs(out.cpu().numpy() - ref.cpu().numpy()).max() < 1e-3",
        "a, b = out.cpu().numpy(), ref.cpu().numpy()\nerr = np.linalg.norm(a - b)\nassert err < 1e-3",
    ],
)
def test_a_difference_in_numpy(check, test):
    session, heard = check(f"out = run(x)\n{test}")
    assert session.report.findings[0].details["programs"] == [[2, 0, 0]] and heard == session.plugins[0].failures


def test_elements_that_no_store_wrote(check):
    session, _ = check("out = torch.zeros_like(x)\ndouble[(2,)](x, out, 0.0, N=16)\nassert_close(out, ref)")
    assert "no store wrote 64" in session.report.findings[0].example


def test_a_reference_that_is_the_worse_side(check):
    session, _ = check("assert_close(run(x, 0.0), (x.bfloat16() + 8 - 8).float() * 2)")
    assert "nearer to a float64 result" in session.report.findings[0].message
    session, _ = check("assert_close(run(x), ref)")
    assert "float64" not in session.report.findings[0].message


def test_a_proved_error_stands_alone(check):
    session, _ = check("out = torch.zeros_like(x)\ndouble[(5,)](x, out, 1.0, N=16)\nassert_close(out, ref)")
    assert session.report.kinds == {"out-of-bounds"} and not session.report.unchecked and session.plugins[0].failures


@pytest.mark.parametrize(
    "body", ["assert_close(run(x), ref)\nrun(ref)", "for slip in (1.0, 0.0):\n    assert_close(run(x, slip), ref)"]
)
def test_launches_that_were_left_out_are_unchecked(check, body):
    session, _ = check(body)
    assert session.report.kinds == {"mismatch"} and "more to launch" in session.report.unchecked[0].reason


def test_the_finding_shows_itself_after_a_round_trip(check):
    session, _ = check("assert_close(run(x, float('nan')), ref)")
    [finding] = Report.from_json(session.report.to_json()).findings
    assert finding.details["tile"] == [2, 16]
    assert "32 of 128 elements are wrong" in str(finding) and "[4, 0]" in str(finding)
    assert "NaN cells" in picture(finding)._repr_html_()


def test_a_block_reports_it_and_keeps_no_tensor_alive(tmp_path):
    path, names = tmp_path / "kernels.py", {"__name__": "kernels"}
    path.write_text(HEAD)
    with pytest.raises(AssertionError), tilescope.checking() as report:
        exec(compile(HEAD, str(path), "exec"), names)
        passing = weakref.ref((names["run"](names["x"]).exp()).untyped_storage())
        gc.collect()
        assert passing() is None
        torch.testing.assert_close(names["run"](names["x"]), names["ref"])
    assert report.kinds == {"mismatch"} and not report.unchecked


@pytest.mark.parametrize("command", [["pytest", "--tilescope", "-p", "no:cacheprovider"], slow(["tilescope", "check"])])
def test_under_pytest(tmp_path, command):
    path = tmp_path / "test_it.py"
    path.write_text(HEAD + "def test_it():\n    err = (run(x) - ref).abs().max().item()\n    assert err < 1e-3\n")
    done = subprocess.run([sys.executable, "-m", *command, str(path)], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "error[mismatch]" in done.stdout and "NOT FULLY" not in done.stdout


def test_a_cell_compares_an_earlier_cells_result(tmp_path):
    cells = ["%load_ext tilescope", HEAD, "out = run(x)", "assert (out - ref).abs().max().item() < 1e-3"]
    code = f"import IPython\nfor cell in {cells!r}: IPython.InteractiveShell.instance().run_cell(cell, True)"
    environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert "error[mismatch]: 32 of 128" in done.stdout and "NOT FULLY" not in done.stdout


@pytest.mark.parametrize("case", ["rmsnorm_dw_bf16_sum", "chunk_attention_straddle"])
@pytest.mark.parametrize("name", ["bug", "fixed"])
def test_a_printed_error_is_judged_from_the_types(case, name):
    session, heard = Session(Settings()), []
    session.plugins.append(Listening(heard))
    run_script(session, getattr(corpus.case(f"wrong_answers/{case}"), name), [], lambda: 0)
    assert [comparison.passes for comparison in heard] == [name == "fixed"]
