import contextlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from launch_cases import LAUNCHES, OPS, cpu, fill, gpu, outcome

import tilescope
from tilescope.model.options import Settings
from tilescope.runner.script import run_script
from tilescope.session.session import Session

pytestmark = pytest.mark.quick

ON_A_GPU = json.loads(Path(__file__).with_name("launch_cases.json").read_text())["cases"]  # an H200, Triton 3.6.0


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_launch_ends_as_it_did_on_a_gpu(name):
    with tilescope.checking(arch="sm90", triton="3.6.0") as report:
        assert outcome(LAUNCHES[name]) == ON_A_GPU[name]
    if ON_A_GPU[name] is None:
        assert not report.findings, str(report)
    else:  # though it was caught
        (finding,) = report.findings
        assert (finding.kind, finding.line) == ("launch", LAUNCHES[name].__code__.co_firstlineno)
        assert report.exit_status() == 1 and not report.unchecked


@pytest.mark.parametrize("name", OPS)
def test_a_torch_op_ends_as_it_did_on_a_gpu(name):
    def gist(ending):  # torch goes on to name its C++ wrapper
        return ending and [ending[0], ending[1].partition(", but ")[0]]

    with tilescope.checking(arch="sm90"):
        assert gist(outcome(OPS[name])) == gist(ON_A_GPU[name])


def test_tensors_from_before_the_block_are_welcome_and_so_is_what_comes_of_them(checked):
    x = cpu()

    def body():
        made = [x, x * 2, torch.empty_like(x), torch.zeros(4, device=x.device), cpu().to(x.device), cpu().to(x)]
        for tensor in made:
            fill[(1,)](3.0, 0, tensor)
            assert (tensor + gpu()).tolist() == [4] * 4

    assert checked(body).exit_status() == 0
    assert tilescope.check(tilescope.Launch.of(fill, (1,), 1.0, 0, cpu())).exit_status() == 0


def test_a_launch_made_by_hand_is_refused_too():
    for launch in (
        tilescope.Launch.of(fill, (1, 70000), 1.0, 0, cpu()),
        tilescope.Launch.of(fill, (1,), np.float32(1), 0, cpu()),
    ):
        assert tilescope.check(launch, arch="sm90").kinds == {"launch"}


def test_amd_has_limits_of_its_own(checked):
    assert checked(LAUNCHES["amd option"], arch="gfx942").exit_status() == 0
    assert checked(outcome, LAUNCHES["32 warps"], arch="gfx942").kinds == {"launch"}


@pytest.mark.parametrize(
    ("first", "comment", "status"),
    [("", "", 1), ("os.environ['TRITON_INTERPRET'] = '1'", "", 0), ("", "# tilescope: ignore[launch]", 2)],
)
def test_a_script_with_cpu_tensors(tmp_path, first, comment, status):
    script = tmp_path / "script.py"
    script.write_text(
        f"import os\n{first}\nimport torch, triton, triton.language as tl\n"
        "@triton.jit\ndef one(x):\n    tl.store(x, 1.0)\n"
        f"x = torch.zeros(1)\none[(1,)](x)  {comment}\nx + torch.ones(1, device='cuda')\n"
    )
    session = Session(Settings(arch="sm90"))
    run_script(session, script, (), lambda: 2)
    assert session.report.exit_status() == status and "TRITON_INTERPRET" not in os.environ
    assert bool(session.report.unchecked) == (status == 2)


@triton.jit
def first_tile(x, out):
    tiles = tl.make_tensor_descriptor(x, [32, 32], [32, 1], [32, 32])
    i = tl.arange(0, 32)
    tl.store(out + i[:, None] * 32 + i[None, :], tiles.load([0, 0]))


@pytest.mark.parametrize(
    ("arch", "allocator", "kinds"), [("sm90", 0, {"launch"}), ("sm90", 1, set()), ("sm80", 0, set())]
)
def test_an_allocator_is_needed_only_for_scratch_memory(checked, arch, allocator, kinds):
    def body():
        if allocator:
            triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        with pytest.raises(RuntimeError, match="no allocator was set") if kinds else contextlib.nullcontext():
            first_tile[(1,)](gpu(32, 32), gpu(32, 32))

    assert checked(body, arch=arch).kinds == kinds


@triton.jit
def scale(x, n, by, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i, mask=i < n, other=0) * by, mask=i < n)


@pytest.mark.parametrize(
    ("again", "status"),
    [
        (lambda x: (x, 32, 1, 512), 0),
        (lambda x: (x.data_ptr(), 64, 1, 512), 0),
        (lambda x: (x, 512, 5, 512), 1),  # `by` is the constant 1
        (lambda x: (x, 33, 1, 512), 1),
        (lambda x: (x[1:], 32, 1, 512), 1),
        (lambda x: (x.view(torch.int32), 32, 1, 512), 1),
    ],
)
def test_a_handle_is_not_compiled_again(checked, again, status):
    def body():
        x = gpu(512)
        with contextlib.suppress(RuntimeError):
            scale[(1,)](x, 512, 1, 512)[(1, 1, 1)](*again(x))
        assert x[0].item() == 1

    report = checked(body)
    assert report.exit_status() == status and ("launch" in report.kinds) == bool(status), str(report)
