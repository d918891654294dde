import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tilescope

ROOT = Path(__file__).parents[1]
os.environ.update(TILESCOPE_QUIET="1", TILESCOPE_GPU="replay", OMP_NUM_THREADS="1")
os.environ.pop("GITHUB_ACTIONS", None)  # the faults here are made on purpose, and want no annotations
os.environ.pop("GITHUB_WORKSPACE", None)
sys.path.insert(0, str(ROOT / "notebooks"))  # for the investigations' kernels


@pytest.fixture
def checked():
    """Runs a function on the pretended GPU, and gives the report."""

    def run(function, *args, **settings):
        import torch

        with contextlib.redirect_stdout(io.StringIO()), tilescope.checking(**{"arch": "sm90", **settings}) as report:
            torch.manual_seed(0)
            function(*args)
        return report

    return run


@pytest.fixture
def cli(tmp_path):
    """Runs the command line in a scratch folder. Our own tracebacks must never show."""

    def run(*arguments, **environment):
        command = [sys.executable, "-m", "tilescope", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env={**os.environ, **environment}, capture_output=True, text=True)
        done.text = done.stdout + done.stderr
        assert "Traceback" not in done.text and "helpers/tilescope" not in done.text, done.text
        return done

    return run


@pytest.fixture(autouse=True)
def no_allocator_is_left_set():
    """Whether one is set decides a verdict, and Triton keeps it for the whole process."""
    yield
    if allocation := sys.modules.get("triton.runtime._allocation"):
        allocation.set_allocator(allocation.NullAllocator())
