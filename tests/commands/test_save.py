"""`tilescope save`, and saved launches as subjects. The watcher for real GPUs runs here on the mock one."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from safetensors import safe_open

import corpus
import tilescope
from tilescope.commands.save.hooks import intercept
from tilescope.commands.save.keeper import Keeper
from tilescope.commands.save.on_gpu import GpuWatcher
from tilescope.commands.save.wishes import Wish
from tilescope.util.patching import Patches

RECORDED = Path(__file__).parents[1] / "formats" / "launch-1"


@triton.jit
def root(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.sqrt(tl.load(x + i, mask=i < n, other=1.0)), mask=i < n)


@triton.jit
def mask_out(x, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(x + i, tl.where(i % 2 == 0, tl.load(x + i, mask=i < n, other=0.0), float("-inf")), mask=i < n)


def roots(x, out=None, n=None):
    out = torch.empty_like(x) if out is None else out
    root[(triton.cdiv(x.numel(), 32),)](x, out, n or x.numel(), BLOCK=32)
    return out


@pytest.fixture(params=["the CPU machine", "a GPU"])
def watching(request, tmp_path, checked):
    """Runs a job under either watcher, and gives the saved launches."""

    def run(job, when="nan", **more):
        def on_cpu():
            with tilescope.saving(when, output=tmp_path, **more):
                job()

        def on_gpu():
            keeper = Keeper(Wish(when, more.pop("kernel", None), str(tmp_path), **more), "sm90", None)
            with Patches() as patches:
                patches.callback(keeper.sum_up)
                patches.callback((watcher := GpuWatcher(keeper)).finish)
                intercept(patches, keeper, watcher)
                job()
            assert not any("failed" in reason for reason in keeper.unseen)

        checked(on_gpu if request.param == "a GPU" else on_cpu, compiler="off")
        return [tilescope.Launch.load(path) for path in sorted(tmp_path.glob("*.launch"))]

    return run


def test_the_first_launch_that_makes_a_nan_is_saved_with_the_inputs_that_it_had(watching):
    def job():
        x = torch.full((40,), 2.5, device="cuda")
        for _ in range(6):
            x[7] -= 1
            roots(x)
        x.zero_()

    [launch] = watching(job)
    assert launch.saved.circumstances.number == 3 and launch.args["x"][7] == -0.5
    assert launch.saved.outputs["out"].isnan().nonzero().tolist() == [[7]]
    assert launch.saved.circumstances.stack[0].function == "roots"
    [finding] = tilescope.check(launch).findings
    assert finding.kind == "numeric" and "tl.sqrt" in finding.code and finding.file.endswith("test_save.py")


def test_an_argument_that_is_overwritten_is_saved_as_it_was(watching):
    [launch] = watching(lambda: roots(x := torch.arange(-1.0, 9, device="cuda"), x))
    assert launch.args["x"].tolist() == list(range(-1, 9)) and launch.saved.outputs["out"][5] == 2
    assert launch.args["x"].data_ptr() == launch.args["out"].data_ptr()


def test_masks_and_unwritten_outputs_are_no_nans(watching, capfd):
    def job():
        mask_out[(1,)](torch.ones(20, device="cuda"), 20, BLOCK=32)
        for _ in range(3):
            roots(torch.ones(40, device="cuda"), torch.full((40,), float("nan"), device="cuda"), n=30)

    assert watching(job) == [] and "since none made a NaN" in capfd.readouterr().err


def test_a_nan_from_a_torch_op_is_said_to_be_one(watching, capfd):
    assert watching(lambda: roots(torch.arange(-1.0, 9, device="cuda").log() + 9)) == []
    assert "its input x held a NaN or an infinity already" in (said := capfd.readouterr().err) and "torch op" in said


def test_nans_that_the_kernel_never_reads_do_not_excuse_it(watching):
    def job():
        x = torch.arange(-1.0, 9, device="cuda")
        x[9] = float("nan")
        roots(x, torch.zeros_like(x), n=9)

    assert len(watching(job)) == 1


def test_strides_aliasing_and_alignment_are_kept_and_results_stay(watching):
    results = []

    def job():
        whole = torch.arange(200.0, device="cuda").view(10, 20)
        results.append(roots(whole[1:, 3:].t()[0, :1].expand(5), whole[0, 1:6]).tolist())

    [launch] = watching(job, "always")
    x, out = launch.args["x"], launch.args["out"]
    assert (x.stride(), x.storage_offset(), x.data_ptr() % 16, out.data_ptr() - x.data_ptr()) == ((0,), 23, 12, -88)
    assert launch.saved.outputs["out"].tolist() == results[0] == torch.arange(23.0, 28).sqrt().tolist()


def test_the_caps_and_the_kernels_name_are_heeded(watching, capfd):
    def job():
        for _ in range(4):
            mask_out[(1,)](roots(torch.rand(20, device="cuda")), 20, BLOCK=32)

    assert watching(job, "always", max_gigabytes=1e-7) == [] and "would pass the cap" in capfd.readouterr().err
    found = watching(job, "always", kernel="mask", max_launches=2)
    assert [(each.name, each.saved.circumstances.number) for each in found] == [("mask_out", 2), ("mask_out", 4)]


def test_a_full_disk_leaves_no_file_and_does_not_stop_the_job(watching, tmp_path, capfd):
    ended = []
    with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
        watching(lambda: ended.append(roots(-torch.ones(4, device="cuda"))))
    assert ended and not list(tmp_path.iterdir()) and "No space left" in capfd.readouterr().err


@pytest.mark.quick
def test_a_kill_leaves_no_half_written_file(tmp_path):
    code = (
        "import os, pathlib; from tilescope.util.files import create_atomically\n"
        "create_atomically(pathlib.Path('a.launch'), (b'x' * 99999 if n else os.kill(os.getpid(), 9) for n in (1, 0)))"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert not list(tmp_path.iterdir())


ACROSS_LAUNCHES = {
    "autotuned_atomic_sum": "two configs differ",
    "packed_cumsum_grad": "the script reads what is left out",
}


@pytest.mark.parametrize(
    "case", [c for c in corpus.cases("faults") if c.name not in ACROSS_LAUNCHES], ids=lambda c: c.name
)
def test_a_saved_launch_gives_the_finding_of_its_script(case, cli, tmp_path):
    flags, found = case.expected.get("flags", []), set()
    cli("save", "--when", "always", "-o", "out", shutil.copy(case.bug, "bug.py"))
    os.remove("bug.py")
    for path in (tmp_path / "out").iterdir():
        cli("check", *flags, "--json", "report.json", path)
        for finding in tilescope.Report.load("report.json").findings:
            found |= {(finding.kind, line) for file, line in finding.places if file == "bug.py"}
    assert found & {(case.expected["kind"], line) for line in case.expected["lines"]}


GATHER = """
import torch, triton, triton.language as tl

@triton.jit
def gather(cache, pages, out, WIDTH: tl.constexpr):
    row, i = tl.program_id(0).to(tl.int64), tl.arange(0, WIDTH)
    tl.store(out + row * WIDTH + i, tl.load(cache + tl.load(pages + row) * WIDTH + i))

cache, pages = torch.randn(20000, 64, device="cuda"), torch.randint(20000, (500,), device="cuda")
for step in range(3):
    pages[321] = 19998 + step
    gather[(500,)](cache, pages, torch.empty(500, 64, device="cuda"), WIDTH=64)
"""


@pytest.fixture
def saved(cli, tmp_path):
    (tmp_path / "job.py").write_text(GATHER)
    assert cli("save", "--when", "error", "job.py").returncode == 1
    os.remove("job.py")
    [path] = (tmp_path / "launches").iterdir()
    return path


def test_reduce_keeps_the_program_and_the_bytes_that_matter(saved, cli, tmp_path):
    assert saved.name == "000003-gather.launch" and saved.stat().st_size > 5_000_000
    assert "1 program of 500" in cli("reduce", "-o", "small.launch", saved).stdout
    assert (tmp_path / "small.launch").stat().st_size < 10_000 and "tilescope" not in (
        tmp_path / "small.py"
    ).read_text()
    for subject in ("small.launch", "small.py"):
        done = cli("check", subject)
        assert done.returncode == 1 and "program (321, 0, 0)" in done.stdout


def test_a_fault_of_the_assembler_is_found_from_a_gpus_file_and_survives_reducing(cli):
    original = Path(__file__).parents[2] / "notebooks/cases/assembler_fault/unpack.launch"
    assert cli("reduce", "-o", "small.launch", original).returncode == 0
    for subject in (original, "small.launch"):
        assert cli("check", "--json", "report.json", subject).returncode == 1
        [finding] = tilescope.Report.load("report.json").findings
        assert (finding.kind, finding.count) == ("miscompile", 512) and "the assembler (ptxas)" in finding.message


@pytest.mark.parametrize(
    ("name", "kind", "code"),
    [("nan", "numeric", "tl.sqrt("), ("error", "out-of-bounds", "(table +"), ("compiled", "numeric", "tl_math.log(")],
)
def test_launches_that_a_gpu_saved_in_format_1_name_their_line(name, kind, code):
    launch = tilescope.Launch.load(RECORDED / f"{name}.launch")
    [finding] = tilescope.check(launch).findings
    assert "H200" in launch.saved.circumstances.gpu and finding.kind == kind and code in finding.code


def test_settings_of_the_compiler_are_saved_but_not_its_paths(watching, monkeypatch):
    monkeypatch.setenv("TRITON_NVDISASM_PATH", "/elsewhere")
    monkeypatch.setenv("DISABLE_PTXAS_OPT", "1")
    [launch] = watching(lambda: roots(-torch.ones(4, device="cuda")))
    assert launch.saved.circumstances.knobs == {"DISABLE_PTXAS_OPT": "1"}


def test_it_is_a_safetensors_file(saved):
    with safe_open(saved, "np") as file:
        assert file.metadata()["tilescope_launch"] == "1" and json.loads(file.metadata()["facts"])["grid"] == [
            500,
            1,
            1,
        ]


@pytest.mark.parametrize(
    "command", [["explain"], pytest.param(["sweep", "--triton", "3.6.0"], marks=pytest.mark.slow)], ids=lambda c: c[0]
)
def test_other_commands_take_it(command, saved, cli):
    assert "bounds" in cli(*command, saved).text


@pytest.mark.slow
def test_new_writes_it_up_with_its_kernel_and_a_reduced_launch(saved, cli, tmp_path):
    cli("new", "-o", "case", saved)
    assert "reaches outside" in (page := (tmp_path / "case/investigation.html").read_text()) and "pages" in page
    assert (tmp_path / "case" / saved.name).read_bytes() == saved.read_bytes()
    assert "program (321, 0, 0)" in cli("check", "case/reduced.launch").stdout


def test_tensors_behind_a_table_of_addresses_are_saved_too(cli, tmp_path):
    (tmp_path / "job.py").write_text(
        "import torch, triton, triton.language as tl\n"
        "@triton.jit\n"
        "def first(table, out):\n"
        "    tl.store(out + tl.program_id(0), tl.load(tl.load(table + tl.program_id(0)).to(out.dtype)))\n"
        "parts = [torch.full((4,), n + 1.0, device='cuda') for n in range(3)]\n"
        "first[(3,)](torch.tensor([x.data_ptr() for x in parts], device='cuda'), torch.zeros(3, device='cuda'))\n"
    )
    cli("save", "--when", "always", "job.py")
    assert cli("check", "launches/000001-first.launch").returncode == 0


def test_a_generated_kernel_and_a_child_process_are_watched(cli, tmp_path):
    (tmp_path / "rank.py").write_text(
        "import torch, triton\ntorch.compile(lambda x: (x - 1).log())(torch.rand(9, device='cuda'))"
    )
    (tmp_path / "job.py").write_text(
        "import os, subprocess, sys\nsubprocess.run([sys.executable, 'rank.py'], env={**os.environ, 'RANK': '3'})"
    )
    assert cli("save", "job.py").returncode == 1
    [path] = (tmp_path / "launches").glob("rank3-000001-triton_*.launch")
    assert "error[numeric]" in cli("check", path).stdout
