"""Wherever a launch hides, it is checked or the report says that it was not."""

import os
import subprocess
import sys
import threading

import pytest
import torch
from support import ADD_FIXED

import tilescope
from tilescope.model.options import Settings
from tilescope.runner.jobs import run_job
from tilescope.runner.script import run_script
from tilescope.session.session import Session

HEAD = (
    ADD_FIXED[: ADD_FIXED.index("x = torch.randn")]
    + """
import atexit, concurrent.futures, multiprocessing, os, subprocess, sys, threading


def run(n=100):
    x = torch.randn(100, device="cuda")
    double[(2,)](x, torch.empty_like(x), n)


if __name__ == "__main__":
    run()
"""
)


def script_of(folder, *lines):
    (folder / "script.py").write_text(HEAD + "".join(f"    {line}\n" for line in lines))
    return folder / "script.py"


@pytest.mark.parametrize(
    "lines, status, words",
    [
        (["threading.Timer(0.05, run, [128]).start()"], 1, "out-of-bounds"),
        (["pool = concurrent.futures.ThreadPoolExecutor()", "pool.submit(run, 128)"], 1, "out-of-bounds"),
        (["list(concurrent.futures.ThreadPoolExecutor(4).map(run, [100] * 8))"], 0, "9 launches"),
        (["threading.Thread(target=lambda: threading.Event().wait(2), daemon=True).start()"], 0, "1 launch"),
        (["atexit.register(run, 128)", "sys.exit()"], 1, "out-of-bounds"),
        (["atexit.register(run, 128)", "atexit.unregister(run)"], 0, "1 launch"),
        (["atexit.register(lambda: 1 / 0)"], 2, "an exit handler stopped early"),
        (["try: torch.cuda.CUDAGraph().raw_cuda_graph()", "except Exception: pass"], 2, "refused: a graph"),
        (["torch.compile(run, backend=print)()"], 2, "not Inductor"),
        (["torch.compile(torch.nn.Linear(2, 2).cuda(), backend=print)(torch.ones(2).cuda())"], 2, "torch.compile"),
        (
            ["torch.compile(run)", "torch.compile(torch.sin)(torch.ones(2))", "torch.compile(disable=True)(run)()"],
            0,
            "",
        ),
        (["assert subprocess.run([sys.executable, '-c', 'pass']).returncode == 0"], 0, "1 launch"),
    ],
)
def test_in_this_process(tmp_path, lines, status, words):
    session, environment = Session(Settings(arch="sm90")), dict(os.environ)
    run_script(session, script_of(tmp_path, *lines), (), lambda: 2)
    assert session.report.exit_status() == status and words in str(session.report), str(session.report)
    assert os.environ.get("PYTHONPATH") == environment.get("PYTHONPATH")


def test_in_other_processes(tmp_path):
    lines = [
        "assert len(list(torch.utils.data.DataLoader(range(4), num_workers=1))) == 4",
        "os.fork() or sys.exit()",
        "os.wait()",
    ]
    report = run_job(script_of(tmp_path, *lines), (), Settings(arch="sm90")).report
    assert report.exit_status() == 0, str(report)
    lines = [
        "os.fork() or sys.exit(run(128))",
        "os.wait()",
        "run(99)",
        "multiprocessing.get_context('spawn').Process(target=run).start()",
    ]
    report = run_job(script_of(tmp_path, *lines), (), Settings(arch="sm90")).report
    assert report.kinds == {"out-of-bounds"} and len(report.launches) == 3, str(report)
    assert "a forked child" in str(report) and "a child process asked for the GPU" in str(report)


@pytest.mark.quick
@pytest.mark.parametrize("error, words", [(KeyboardInterrupt, "was interrupted"), (ValueError, "stopped early")])
def test_a_block_that_does_not_reach_its_end(error, words):
    with pytest.raises(error), tilescope.checking() as report:
        raise error
    assert report.exit_status() == 2 and f"the block {words}" in str(report)


@pytest.mark.quick
def test_a_thread_that_outlasts_the_block():
    began, release = threading.Event(), threading.Event()
    with tilescope.checking() as report:
        threading.Thread(target=lambda: began.set() or release.wait()).start()
        began.wait()
    release.set()
    assert "still running" in str(report)


EARLY_THREAD = """\
import concurrent.futures, torch, tilescope
with concurrent.futures.ThreadPoolExecutor(1) as pool:
    pool.submit(int).result()
    with tilescope.checking():
        pool.submit(torch.zeros, 3, device="cuda").exception()
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="a real GPU is initialised once only")
def test_a_thread_from_before_the_block():
    """It needs a process of its own, since torch initialises CUDA only once, and that is where the thread is seen."""
    done = subprocess.run([sys.executable, "-c", EARLY_THREAD], capture_output=True, text=True)
    assert "started before the check" in done.stdout + done.stderr


def test_under_pytest(tmp_path):
    tests = """    pass


def test_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(run, 128).result()


def test_compiled():
    torch.compile(run, backend=print)()


def test_interrupted():
    raise KeyboardInterrupt
"""
    (tmp_path / "test_it.py").write_text(HEAD + tests)
    command = [sys.executable, "-m", "pytest", "--tilescope", "--tilescope-arch=sm90"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    for words in "1 failed, 1 passed", "out-of-bounds", "unchecked: torch.compile", "the run was interrupted":
        assert words in output, output
