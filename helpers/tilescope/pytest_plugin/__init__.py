"""`pytest --tilescope`: tests run on a mock GPU, and an error finding fails the test that caused it.

pytest imports this module wherever the package is installed, so nothing heavy loads until the flag is given.
"""

from __future__ import annotations

import os

import pytest

from ..model.options import add_pytest_flags
from ..util.errors import TilescopeError, needing_triton


def pytest_addoption(parser: pytest.Parser) -> None:
    add_pytest_flags(parser.getgroup("tilescope").addoption)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tilescope(ignore=[kinds], **options): how --tilescope checks this test")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts this early because conftest files and test modules ask for the GPU as they are imported."""
    flags = early_config.known_args_namespace
    if flags.tilescope:
        if workers := os.environ.get("PYTEST_XDIST_WORKER_COUNT"):  # torch and BLAS read this as they load
            from ..util.process import cores

            os.environ.setdefault("OMP_NUM_THREADS", str(max(cores() // int(workers), 1)))
        try:
            with needing_triton():
                from ..commands.check.reporting import Reporter
                from ..model.project import project_options, with_flags

                options = with_flags(project_options(early_config.rootpath), vars(flags), "tilescope_")
                reporter = Reporter(options, flags.tilescope_mode or "read")  # it refuses before torch loads

                from .plugin import PytestPlugin

                early_config.pluginmanager.register(PytestPlugin(early_config, reporter))
        except TilescopeError as error:
            raise pytest.UsageError(f"tilescope: {error}") from None
