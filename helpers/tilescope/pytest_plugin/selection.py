"""Tracks which tests exist and which ran to their end, so that a baseline forgets only what was looked for."""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

_NAME = pytest.StashKey[str]()


class Selection:
    """The tests of one run. Each is named by its file, from `root`, and the rest of its node id."""

    def __init__(self, config: pytest.Config, root: Path) -> None:
        self._config, self._root = config, root
        self.finished: set[str] = set()
        self._members: dict[str, set[str]] = {}  # of each file and class that was collected, before any was deselected
        self._unread: set[str] = set()  # the files that were skipped as a whole, or could not be imported

    def name(self, node: pytest.Item | pytest.Collector) -> str:
        """It is kept, since xdist's groups change a node id."""
        file = Path(os.path.relpath(node.path.resolve(), self._root)).as_posix()
        return node.stash.setdefault(_NAME, "".join([file, *node.nodeid.partition("::")[1:]]))

    @pytest.hookimpl(hookwrapper=True, trylast=True)  # innermost, since `--lf` takes tests out of the result
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not report.passed:
            self._unread.add(self.name(collector))
        elif collector.path.is_file() and (report.result or not self._config.getoption("lf", False)):
            self._members[self.name(collector)] = set(map(self.name, report.result))
            self.finished.add(self.name(collector))

    def is_settled(self, test: str | None) -> bool:
        """Whether all that this test meets is known: it finished, or exists no more. None stands for any test."""
        if test is None:
            return self._asks_for_all() and not self._unread and all(m <= self.finished for m in self._members.values())
        parents = [test[:at] for at in range(len(test)) if test.startswith("::", at)]
        is_gone = any(self._members[p].isdisjoint([*parents, test]) for p in parents if p in self._members)
        return test in self.finished or is_gone or not (self._root / test.partition("::")[0]).exists()

    def _asks_for_all(self) -> bool:
        config = self._config
        narrowed = any(config.getoption(name, None) for name in ("lf", "ignore", "ignore_glob"))
        given = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
        tops = [path for pattern in config.getini("testpaths") for path in config.rootpath.glob(pattern)]
        return not narrowed and all(any(map(top.resolve().is_relative_to, given)) for top in tops or [self._root])

    def to_json(self) -> dict[str, Any]:
        members = {name: sorted(names) for name, names in self._members.items()}
        return {"finished": sorted(self.finished), "members": members, "unread": sorted(self._unread)}

    def absorb(self, data: dict[str, Any]) -> None:
        """Takes what one of xdist's workers saw."""
        self.finished.update(data["finished"])
        self._members.update({name: set(names) for name, names in data["members"].items()})
        self._unread.update(data["unread"])
