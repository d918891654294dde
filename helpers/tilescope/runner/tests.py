"""Runs a subject that consists of pytest tests."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..model.findings import Unchecked
from ..model.options import add_pytest_flags
from ..session.plugins import Plugin
from ..session.session import Session
from ..session.unchecked_work import stopped
from ..util.errors import KernelFailed, TilescopeError
from .subject import Script


class Collector(Plugin):
    """A plugin that is also told which tests a subject has."""

    def on_tests_collected(self, items: Sequence[Any]) -> None:
        """Called with pytest's items, before any of them runs."""


def file_for_pytest(script: Script, folder: Path) -> Path:
    """Gives a Python file that pytest can collect. In a stand-in, the code keeps its own file names and lines."""
    if script.path is not None and script.is_plain_file and script.path.suffix == ".py":
        return script.path
    path = folder / f"test_{folder.name.replace('-', '_')}.py"
    path.write_text("".join(f"exec(compile({p.text!a}, {p.file!a}, 'exec'))\n" for p in script.pieces))
    return path


def holds_only_tests(tree: ast.Module) -> bool:
    """Whether a file defines tests, and neither has a main block nor calls them itself."""
    definitions = (ast.FunctionDef, ast.ClassDef)
    tests = {node.name for node in tree.body if isinstance(node, definitions) and node.name.lower().startswith("test")}
    others = {node.name for node in tree.body if isinstance(node, definitions)} - tests
    rest = [inner for node in tree.body if not isinstance(node, definitions) for inner in ast.walk(node)]
    if any(isinstance(node, ast.Attribute) and node.attr == "main" for node in rest):  # pytest.main, unittest.main
        return bool(tests)
    named = {node.id for node in rest if isinstance(node, ast.Name)}
    calls = {
        ast.unparse(node.value.func) for node in rest if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
    }
    return bool(tests) and not named & tests and not calls & others and "__name__" not in named


def run_tests(session: Session, tests: str, arguments: Sequence[str]) -> None:
    """Runs a file or a node id with pytest, in this process and inside the session that is open."""
    try:
        import pytest
    except ImportError:
        raise TilescopeError("it holds only tests, and running them needs pytest: pip install pytest") from None

    interrupts: list[BaseException] = []
    plugins = [plugin for plugin in session.plugins if isinstance(plugin, Collector)]

    class Outcomes:
        def pytest_addoption(self, parser: Any) -> None:
            """Accepts the flags of `pytest --tilescope`, which a project's `addopts` may hold. They have no effect."""
            add_pytest_flags(parser.addoption)

        @pytest.hookimpl(hookwrapper=True)
        def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
            config.addinivalue_line("markers", "tilescope")
            config.option.numprocesses = 0  # pytest-xdist would take the tests out of this process
            yield

        def pytest_collection_finish(self, session: Any) -> None:
            for plugin in plugins:
                plugin.on_tests_collected(session.items)

        def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
            interrupts.append(excinfo.value)

        def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
            session.shadows.settle()
            error = call.excinfo and call.excinfo.value
            if (
                isinstance(error, Exception | pytest.fail.Exception)
                and not isinstance(error, KernelFailed)
                and not item.get_closest_marker("xfail")
                and not session.traced(item.name, error)
            ):
                message = f"{type(error).__name__}: {error}".partition("\n")[0]
                session.verdict.skip(
                    stopped(
                        error, f"{item.name} stopped early, with {message}", "script/raised", f"{item.name}: {message}"
                    )
                )

    flags = ["-q", "-s", "--tb=line", "--no-header", "-p", "no:cacheprovider", "-p", "no:tilescope"]
    flags += ["-p", "no:unraisableexception"]  # it collects garbage ten times, which takes longer than most tests
    status = pytest.main([tests, *flags, "-W", "ignore::pytest.PytestAssertRewriteWarning", *arguments], [Outcomes()])
    if any(type(error) is KeyboardInterrupt for error in interrupts):  # pytest has a subclass for its own stops
        raise KeyboardInterrupt
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        session.verdict.skip(
            Unchecked(
                "", f"pytest could not run the tests ({pytest.ExitCode(status).name.lower()})", rule="pytest/cannot-run"
            )
        )
