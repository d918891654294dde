"""`tilescope fuzz`: its edits and verdicts in this process, and a few whole searches."""

import ast
import json
import shutil
from unittest import mock

import pytest
import torch

import corpus
from tilescope.commands.fuzz import harness
from tilescope.commands.fuzz.cases import Case, cases_of_tests
from tilescope.commands.fuzz.edits import in_words
from tilescope.commands.fuzz.keeping import _written
from tilescope.commands.fuzz.runs import Run
from tilescope.commands.fuzz.runs import Test as Collected
from tilescope.commands.fuzz.scripts import counterexample_text
from tilescope.commands.fuzz.search import Search
from tilescope.commands.fuzz.survey import Survey
from tilescope.commands.fuzz.verdicts import Result, hidden_errors, judge
from tilescope.commands.fuzz.worker import Fuzzer
from tilescope.model.options import Settings
from tilescope.runner.subject import read_script
from tilescope.toolchain.targets import target
from tilescope.util.rewriting import Rewriter


class Subject:
    """Runs chosen variations of one script, with no pool."""

    def __init__(self, path):
        self.script = read_script(path)
        with mock.patch("resource.setrlimit"), mock.patch("torch.set_num_threads"):
            self.worker = Fuzzer(self.script, [], Settings(arch="sm90"), 1)
        case = Case(self.script.name, Rewriter(self.script.text))
        if "def test_" in self.script.text:
            case = cases_of_tests(self.script.name, self.script.text, self.worker.collect()[0])[0]
        self.survey = Survey(case, self.worker.run(Run(case.source.edited(case.probes()), case.node, True, True)))
        self.survey.baseline = self.worker.run(self.survey.run())
        self.survey.take(self.survey.baseline)
        search = Search(None, None, 0, None)
        search.add(self.survey, target("sm90"))
        self.variations = {in_words(variation): variation for _, _, variation in reversed(search.queue)}

    def verdict(self, words):
        variation = self.variations[words]
        return judge(self.survey, variation, self.worker.run(self.survey.run(variation)))

    def counterexample(self, words, folder):
        variation, verdict = (
            (self.variations[words], self.verdict(words)) if words else ((), hidden_errors(self.survey))
        )
        assert verdict.result is Result.FAILED
        return counterexample_text(self.script, self.survey, variation, verdict, folder)


TRIGGERS = {
    "attention_pooling": "keep drawn as 0 in its first row",
    "channel_affine": "x with its channels last",
    "combine_experts": "float32 in place of float16",
    "decode_attention": "kv_heads = 2 in place of 1",
    "draft_inputs": "tokens.shape[1] = 259 in place of 37",
    "frame_peaks": "signal at an offset into its storage",
    "gated_scan": "steps = 0 in place of 11",
    "huber_rows": "the incoming gradient expanded along its first axis",
    "linear_projection": "x.shape[1] = 97 in place of 96",
    "log_partition": "",
    "max_pool_1d": "x all negative",
    "rotary_positions": "a second call with new values",
    "token_losses": "logit_scale = 0.5 in place of its default, 1.0",
    "wide_softmax": "",
}


@pytest.mark.parametrize("name", TRIGGERS)
def test_a_counterexample_fails_and_its_input_passes_once_the_kernel_is_fixed(name, cli, tmp_path):
    case, words = corpus.case(f"latent/{name}"), TRIGGERS[name]
    script = tmp_path / f"{name}_counterexample.py"
    script.write_text(Subject(shutil.copy(case.bug, f"{name}_bug.py")).counterexample(words, tmp_path))
    assert cli("check", script).returncode == 1
    fixed = Subject(shutil.copy(case.fixed, f"{name}_fixed.py"))
    assert (fixed.verdict(words) if words else hidden_errors(fixed.survey)).result is Result.PASSED


SCALE = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(x, out, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * factor, mask=i < n)

def scale(x, factor=2.0, in_place=False):
    x = x.contiguous()
    out = x if in_place else torch.empty_like(x)
    kernel[(triton.cdiv(x.numel(), 32),)](x, out, x.numel(), factor, BLOCK=32)
    return out

x = torch.randn(40, device="cuda")
"""


def subject(tmp_path, test):
    (tmp_path / "subject.py").write_text(SCALE + test)
    return Subject(tmp_path / "subject.py")


@pytest.mark.parametrize(
    ("test", "words", "reason"),
    [
        ("assert torch.allclose(scale(x, 3.0), x * 3)", "argument 2 of scale = 1.5 in place of 3.0", "does not follow"),
        ("assert torch.allclose(scale(x), x * 2)", "in_place = True in place of its default, False", "reference too"),
        ("assert torch.allclose(scale(x), x * x / x * 2)", "x all zero", "no defined result"),
        ("assert torch.allclose(scale(x), x.view(8, 5).flatten() * 2)", "x.shape[0] = 41 in place of 40", "refuses"),
    ],
)
def test_an_input_that_the_reference_does_not_cover_is_refused(test, words, reason, tmp_path):
    test = test.replace("scale(x, 3.0)", "scale(x, factor=3.0)")
    verdict = subject(tmp_path, test).verdict(words.replace("argument 2 of scale", "factor"))
    assert verdict.result is Result.REFUSED and reason in verdict.reason


def test_rounding_in_a_narrow_type_is_no_failure_though_the_tolerance_rejects_it(tmp_path):
    found = subject(tmp_path, "torch.testing.assert_close(scale(x, 1.1).float(), x.float() * 1.1, rtol=1e-6, atol=0)")
    verdict = found.verdict("bfloat16 in place of float32")
    assert verdict.result is Result.PASSED and verdict.comparisons[0].held is False


def test_a_loose_test_of_a_right_kernel_is_noticed_and_is_no_failure(tmp_path):
    survey = subject(tmp_path, "assert torch.allclose(scale(x, 1e-4), x * 1e-4, atol=1e-2)").survey
    assert survey.references[0].passes_zeros and hidden_errors(survey).result is Result.PASSED


def test_a_difference_that_is_only_printed_gets_an_assertion(tmp_path, cli):
    path = tmp_path / "subject.py"
    path.write_text(SCALE.replace("    x = x.contiguous()\n", "") + "print((scale(x) - x * 2).abs().max())")
    path.write_text(Subject(path).counterexample("x as every other element of a wider tensor", tmp_path))
    assert "compared_difference(with_layout(scale, 0, strided)(x), x * 2" in path.read_text()
    assert cli("check", path).returncode == 1


def test_a_test_that_launches_the_kernel_itself_keeps_its_sizes_and_layouts():
    [path] = [each for each in corpus.sound() if each.stem == "bare_launch"]
    assert {edit.trigger for variation in Subject(path).variations.values() for edit in variation} == {"values"}


def test_an_object_that_keeps_state_gets_no_extra_call():
    [path] = [each for each in corpus.sound() if each.stem == "running_peak"]
    words = Subject(path).variations
    assert words and not any("earlier call" in each or "later call" in each for each in words)


@pytest.mark.quick
@pytest.mark.parametrize(
    "layout",
    ["transposed", "outer_axes_swapped", "channels_last", "sliced", "sliced_in_the_middle", "strided", "offset"],
)
def test_a_layout_keeps_values_and_gradients(layout):
    x = torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0), requires_grad=True)
    seen = harness.with_layout(lambda given: given, 0, getattr(harness, layout))(x)
    assert torch.equal(seen, x) and (seen.stride(), seen.storage_offset()) != (x.stride(), 0)
    assert torch.equal(torch.autograd.grad(seen, x, x.detach())[0], x)


@pytest.mark.quick
def test_a_test_is_narrowed_to_its_own_parameters_and_keeps_its_lines():
    text = '@pytest.mark.parametrize(\n    "m, n",\n    [(1, 2), (30, 4)],\n)\ndef test_a(m, n):\n    pass\n'
    tests = [Collected(f"test_a[{m}]", {"m": str(m), "n": str(n)}, m * n, False) for m, n in [(30, 4), (1, 2)]]
    small, large = (case.source for case in cases_of_tests("t.py", text, tests))
    assert "[(1, 2)]" in small.text and "[(30, 4)]" in large.text
    assert small.tree.body[0].lineno == ast.parse(text).body[0].lineno


@pytest.mark.quick
def test_no_file_is_overwritten(tmp_path):
    (tmp_path / "1.py").write_text("mine")
    assert [_written(tmp_path, text).name for text in ("a", "b", "a")] == ["2.py", "3.py", "2.py"]
    assert (tmp_path / "1.py").read_text() == "mine"


def test_the_command_shrinks_a_size_and_writes_what_it_found(cli, tmp_path):
    shutil.copy(corpus.case("latent/draft_inputs").bug, "bug.py")
    done = cli("fuzz", "--timeout", 900, "-o", "out", "--json", "report.json", "bug.py")
    report = json.loads((tmp_path / "report.json").read_text())
    found = {"trigger": "size", "change": "tokens.shape[1] = 130 in place of 37", "script": "out/1.py"}
    assert done.returncode == 1 and report["schema"] == 1 and report["counterexamples"] == [found]
    assert report["findings"][0]["file"] == "bug.py" and not report["untried"]
    assert "this loop never made a second trip" in done.stdout


@pytest.mark.slow
def test_a_right_kernel_gets_no_claim_of_correctness(cli):
    done = cli("fuzz", "--timeout", 900, corpus.case("latent/draft_inputs").fixed)
    assert done.returncode == 0 and "does not show that the kernels are right" in " ".join(done.stdout.split())


def test_a_test_that_fails_already_is_sent_to_explain(cli, tmp_path):
    (tmp_path / "wrong.py").write_text(SCALE + "torch.testing.assert_close(scale(x), x * 3)")
    done = cli("fuzz", "--timeout", 900, "wrong.py")
    assert done.returncode == 2 and "fails as it is" in done.stdout and not (tmp_path / "counterexamples").exists()


@pytest.mark.quick
@pytest.mark.parametrize(("flags", "words"), [(["--timeout", "0"], "positive"), (["-o", "a.py/out"], "cannot write")])
def test_bad_options_are_refused_at_once(flags, words, cli, tmp_path):
    (tmp_path / "a.py").write_text("pass")
    done = cli("fuzz", *flags, "a.py")
    assert done.returncode == 2 and words in done.stderr
