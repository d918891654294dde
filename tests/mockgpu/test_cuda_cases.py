"""torch on the pretended GPU, held against what a real one gave in cuda_cases.json."""

import builtins
import json
from pathlib import Path

import cuda_cases
import pytest
import torch

pytestmark = pytest.mark.quick

REAL = json.loads(Path(cuda_cases.__file__).with_suffix(".json").read_text())
# Lines that begin like this have another outcome here, as docs/limits.md says.
DIFFERENT = (
    "repr(i)",
    "x.untyped_storage().device",
    'torch.empty(0, device="cuda").set_(',
    "gradient_of(lambda leaf: x",
    "isinstance(x, torch.FloatTensor)",
    "x.to_sparse()",
    "torch.from_dlpack(x)",
)


def agrees(real, ours):
    """Floats may round differently, and an exception may be of a subclass."""
    if isinstance(real, list):
        return isinstance(ours, list) and len(real) == len(ours) and all(map(agrees, real, ours))
    if isinstance(real, dict) and isinstance(ours, dict):
        return issubclass(*(getattr(builtins, each["raises"], RuntimeError) for each in (ours, real)))
    return ours == (pytest.approx(real, rel=4e-3, abs=2e-3) if isinstance(real, float) else real)


@pytest.mark.parametrize("line", cuda_cases.LINES, ids=lambda line: line[:60])
def test_a_line_has_the_outcome_that_it_has_on_a_gpu(checked, line):
    outcomes = []
    report = checked(lambda: outcomes.append(cuda_cases.outcome(line)))
    assert agrees(REAL[line], outcomes[0]) != line.startswith(DIFFERENT), (REAL[line], outcomes[0])
    assert not report.findings, str(report)


def test_every_cast_of_a_float_to_an_integer_is_the_gpus(checked):
    outcomes = {}
    checked(lambda: outcomes.update({line: cuda_cases.outcome(line) for line in cuda_cases.CASTS}))
    assert outcomes == {line: REAL[line] for line in cuda_cases.CASTS}


# These were not recorded. Their outcomes follow from the recorded ones, and from torch's source.
FURTHER = {
    "torch.inference_mode()(lambda: (big.int()[0], big.cpu().device))()": [2**31 - 1, "cpu"],
    "torch.device(0), x.cpu().to(torch.device(0)).device": ["cuda:0", "cuda:0"],
    "torch.nn.DataParallel(torch.nn.Linear(4, 2).cuda())(x.cpu()[None]).device": "cuda:0",
    "x.new().set_(x.untyped_storage().clone()).device, x.untyped_storage().cpu().device": ["cuda:0", "cpu"],
    "i.clone().floor_divide_(i)[1:], i.clone().remainder_(i)[1:]": [[1, 1, 1], [0, 0, 0]],
    "cuda.CUDAGraph().capture_begin()": {"raises": "RuntimeError"},
}


@pytest.mark.parametrize("line", FURTHER)
def test_further_lines(checked, line):
    outcomes = []
    checked(lambda: outcomes.append(cuda_cases.outcome(line)))
    assert agrees(FURTHER[line], outcomes[0]), outcomes


def test_bfloat16_is_emulated_before_ampere(checked):
    answers = []
    checked(lambda: answers.extend(map(torch.cuda.is_bf16_supported, (True, False))), arch="sm75")
    checked(lambda: answers.append(torch.cuda.is_bf16_supported()), arch="sm75")
    assert answers == [True, False, True]


def test_the_device_module_is_forgotten_with_the_gpu(checked):
    before = torch.get_device_module()
    checked(lambda: torch.get_device_module().synchronize())
    assert torch.get_device_module() is before
