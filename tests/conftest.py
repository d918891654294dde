"""Fixtures for all the tests."""

import contextlib
import gc
import io
import linecache
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

import tilescope
from tilescope.cli import main

os.environ.update(TILESCOPE_QUIET="1", TILESCOPE_GPU="replay", OMP_NUM_THREADS="1")
os.environ.pop("GITHUB_ACTIONS", None)  # the faults here are made on purpose, and want no annotations
os.environ.pop("GITHUB_WORKSPACE", None)

BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def checked():
    """Runs a function on the mock GPU, and gives the report."""

    def run(function, *args, **settings):
        import torch

        with contextlib.redirect_stdout(io.StringIO()), tilescope.checking(**{"arch": "sm90", **settings}) as report:
            torch.manual_seed(0)
            function(*args)
        return report

    return run


def finished(status, stdout, stderr):
    """Gives what a command did. Our own tracebacks must never show."""
    text = stdout + stderr
    assert "Traceback" not in text and "helpers/tilescope" not in text, text
    return SimpleNamespace(returncode=status, stdout=stdout, stderr=stderr, text=text)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command line in a scratch folder, in this process, which has imported torch already."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        linecache.clearcache()
        handler = signal.getsignal(signal.SIGTERM)
        try:
            with mock.patch.dict(os.environ):
                status = main([*map(str, arguments)])
        finally:
            signal.signal(signal.SIGTERM, handler)
            os.chdir(tmp_path)
            for name, module in list(sys.modules.items()):
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
                    del sys.modules[name]
        sys.__stdout__.flush()
        return finished(status, *capfd.readouterr())

    return run


@pytest.fixture
def cli_process(tmp_path):
    """Runs the command line in a scratch folder, in a process of its own. That costs seconds, so prefer `cli`."""

    def run(*arguments, **environment):
        command = [sys.executable, "-m", "tilescope", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env={**os.environ, **environment}, capture_output=True, text=True)
        return finished(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if BROWSER is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.fixture(scope="module", autouse=True)
def earlier_objects_are_frozen():
    """Keeps the garbage collector from walking torch, and all that earlier files left, again and again."""
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    gc.unfreeze()  # else Triton's bindings report what was frozen as leaked


@pytest.fixture(autouse=True)
def no_allocator_is_left_set():
    """Whether one is set decides a verdict, and Triton keeps it for the whole process."""
    yield
    if allocation := sys.modules.get("triton.runtime._allocation"):
        allocation.set_allocator(allocation.NullAllocator())
