"""`pytest --tilescope`: tests run on a pretended GPU, and an error finding fails the test that caused it.

pytest imports this module wherever the package is installed, so nothing heavy loads until the flag is given.
"""

from __future__ import annotations

import argparse
import dataclasses

import pytest

from ..model.limits import Limits, flag
from ..model.settings import DEPTHS
from ..util.errors import TilescopeError, needing_triton


def pytest_addoption(parser: pytest.Parser) -> None:
    """A flag that is not given is None, so that `[tool.tilescope]` can decide."""
    group = parser.getgroup("tilescope")
    group.addoption("--tilescope", action="store_true", help="run Triton kernels on the CPU, and check them")
    group.addoption("--tilescope-triton", metavar="V", help="compile with this release")
    group.addoption("--tilescope-arch", metavar="A", help="compile for this architecture")
    switch = argparse.BooleanOptionalAction
    group.addoption("--tilescope-strict", action=switch, help="warnings fail tests too")
    group.addoption("--tilescope-all-configs", action=switch, help="check every autotune config, with no limit")
    group.addoption("--tilescope-large", action=switch, help="find addresses that would wrap at larger sizes")
    about = "compare the compiler's stages with the source in no, some or all programs"
    group.addoption("--tilescope-compiler", choices=DEPTHS, help=about)
    group.addoption("--tilescope-json", metavar="FILE", help="write the whole run's report here")
    group.addoption("--tilescope-sarif", metavar="FILE", help="write it here as SARIF")
    group.addoption("--tilescope-baseline", metavar="FILE", help="fail only on what this file does not accept")
    for mode, about in ("update", "make the baseline what this run finds"), ("extend", "add that to the baseline"):
        group.addoption(
            f"--tilescope-{mode}-baseline", dest="tilescope_mode", action="store_const", const=mode, help=about
        )
    for limit in dataclasses.fields(Limits):
        group.addoption(flag(f"tilescope_{limit.name}"), type=int, metavar="N", help=limit.metadata["help"])


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "tilescope(ignore=[kinds], **options): how --tilescope checks this test")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Starts this early because conftest files and test modules ask for the GPU as they are imported."""
    flags = early_config.known_args_namespace
    if flags.tilescope:
        try:
            with needing_triton():
                from ..commands.check.reporting import Reporter
                from ..model.options import Options

                options = Options.of_project(early_config.rootpath).with_flags(vars(flags), "tilescope_")
                gate = Reporter(options, flags.tilescope_mode or "read")  # wrong options are refused before torch loads

                from .plugin import Plugin

                early_config.pluginmanager.register(Plugin(early_config, gate))
        except TilescopeError as error:
            raise pytest.UsageError(f"tilescope: {error}") from None
