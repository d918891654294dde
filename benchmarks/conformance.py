"""Runs a seeded sample of Triton's own language tests under `pytest --tilescope`, and tallies the cases and their PTX.

This file is also the pytest plugin that draws the sample and writes the results. A case's last line is the one that
counts, so a run can be stopped, resumed, widened, or repeated for the cases that were not good.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import hashlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest
import tomllib

from tilescope.session.plugins import Plugin
from tilescope.session.session import Session

TESTS = "python/test/unit/language"
TRUE_FINDINGS = Path(__file__).resolve().with_name("true_findings.toml")
PASSED, TRUE = "passed, fully checked", "failed on a finding that is listed as true"
AGREES, DISAGREES, OPEN = "executes and agrees", "disagrees", "differs where the source leaves the result open"


@dataclass
class Case:
    name: str
    outcome: str = "crashed"  # written before it starts, and so left standing if the process dies
    error: str = ""
    findings: list[dict[str, Any]] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    launches: list[dict[str, Any]] = field(default_factory=list)  # one for each distinct PTX and fate
    seconds: float = 0.0

    @property
    def is_good(self) -> bool:
        return standing(self)[0] in (PASSED, TRUE, "skipped")


@functools.cache
def true_findings() -> set[tuple[str, str]]:
    """Lists each test with each kind of finding that it rightly gets."""
    rows = tomllib.loads(TRUE_FINDINGS.read_text())["finding"]
    return {(test, row["kind"]) for row in rows for test in row["tests"]}


def read(path: Path, start: int = 0) -> dict[str, Case]:
    lines = path.read_text().splitlines()[start:] if path.exists() else []
    return {case.name: case for case in (Case(**json.loads(line)) for line in lines)}


def fate(launch: dict[str, Any], case: Case) -> tuple[str, str]:
    compared = launch["compared"]
    if "miscompile" in launch["kinds"]:
        return DISAGREES, case.name.partition("[")[0]
    if compared.get("stage") == "ptx":
        return (OPEN, case.name.partition("[")[0]) if compared.get("open") else (AGREES, "")
    if "reason" in compared:
        return "refused", compared["reason"]
    return "not reached", ", ".join(launch["kinds"]) or (case.unchecked or [case.error or "an empty grid"])[0]


def standing(case: Case) -> tuple[str, str]:
    """A case that fails on findings alone has no `error`. A warning must be shown to be true too."""
    test = case.name.partition("[")[0].rpartition("::")[2]
    kinds = {finding["kind"] for finding in case.findings}
    if case.outcome == "skipped":
        return case.outcome, ""
    if case.error or case.outcome not in ("passed", "failed") or (case.outcome == "failed" and not kinds):
        return case.outcome, f"{test}: {case.error}"
    if unlisted := sorted(kind for kind in kinds if (test, kind) not in true_findings()):
        return "has a finding that is not listed as true", f"{test}: {', '.join(unlisted)}"
    if case.unchecked:
        return "partly checked", f"{test}: {case.unchecked[0]}"
    return (PASSED, "") if case.outcome == "passed" else (TRUE, test)


def tally(title: str, rows: list[tuple[str, str]]) -> None:
    print(f"\n{len(rows)} {title}")
    for heading, count in Counter(heading for heading, _ in rows).most_common():
        print(f"{count:6} {count / len(rows):6.1%}  {heading}")
        reasons = Counter(re.sub(r"\b\d[\d.,]*\b", "N", why)[:120] for what, why in rows if what == heading and why)
        for reason, times in reasons.most_common():
            print(f"{times:19}  {reason}")


def summarise(cases: list[Case]) -> None:
    """A kernel that was launched more than once counts by its worst launch."""
    kernels = defaultdict[str, list[tuple[str, str]]](list)
    for case in cases:
        for launch in case.launches:
            kernels[launch["ptx"]].append(fate(launch, case))
    worst = [max(fates, key=lambda fate: (fate[0] == DISAGREES, fate[0] != AGREES)) for fates in kernels.values()]
    tally("distinct kernels, by what became of their PTX", worst)
    tally("cases that did not skip themselves", [standing(case) for case in cases if case.outcome != "skipped"])


class OutOfTime(BaseException):
    """Not an Exception, which the session would take for a fault of its own and carry on."""


class Recorder(Plugin):
    """Draws the sample and writes the results, as a plugin of both pytest and the session."""

    def __init__(self, options: argparse.Namespace, done: set[str]) -> None:
        self.options, self.done = options, done
        self.case, self.hashes = Case(""), list[str | None]()

    def write(self, case: Case) -> None:
        with self.options.results.open("a") as file:
            file.write(json.dumps(dataclasses.asdict(case)) + "\n")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.write(Case(report.nodeid, "not collected", report.longreprtext.splitlines()[-1]))

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Every function's first case comes before any second, so a run that is cut short is a smaller sample."""
        functions = defaultdict[str, list[pytest.Item]](list)
        for item in sorted(items, key=lambda item: digest(f"{self.options.seed} {item.nodeid}")):
            functions[item.nodeid.partition("[")[0]].append(item)
        drawn = (cases[n] for n in range(self.options.cases) for cases in functions.values() if n < len(cases))
        items[:] = [
            item for item in drawn if item.nodeid not in self.done and re.search(self.options.only, item.nodeid)
        ]

    def on_launch_end(self, launch: Any, compiled: Any, raised: bool) -> None:
        """Notes the hash of the launch's PTX. One that raised has the name of its case instead."""
        if compiled is None:
            self.hashes.append(f"{self.case.name} {launch.name}")
        else:
            self.hashes.append(digest(re.sub(r"(?m)^\s*(\.loc|\.file|//).*\n", "", compiled.stages["ptx"])))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        assert Session.active is not None
        if self not in Session.active.plugins:
            Session.active.plugins.append(self)
        self.write(Case(item.nodeid))
        self.case, self.hashes, start = Case(item.nodeid, "passed"), [], time.monotonic()
        yield
        self.case.seconds = round(time.monotonic() - start, 2)
        self.write(self.case)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            raise OutOfTime(f"more than {self.options.seconds} s of CPU")

        signal.signal(signal.SIGPROF, stop)
        signal.setitimer(signal.ITIMER_PROF, self.options.seconds, 1)
        yield
        signal.setitimer(signal.ITIMER_PROF, 0)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        case = self.case
        if not report.passed and case.outcome == "passed":
            crash = getattr(report.longrepr, "reprcrash", None)
            case.outcome, case.error = report.outcome, crash.message.partition("\n")[0][:300] if crash else ""
        if found := getattr(report, "tilescope", None):
            case.findings += [{**finding, "picture": None} for finding in found["findings"]]
            case.unchecked += [entry["reason"] for entry in found["unchecked"]]
            for entry, ptx in zip(found["launches"], self.hashes):
                launch = {"kernel": entry["kernel"], "ptx": ptx, "kinds": entry["kinds"]}
                launch["compared"] = entry.get("compared")
                if launch["compared"] and launch not in case.launches:  # without it, it was never executed
                    case.launches.append(launch)
            del self.hashes[: len(found["launches"])]

    # What the tests need of Triton's conftest.py, which a partial checkout may lack.

    @pytest.fixture
    def device(self) -> str:
        return "cuda"

    @pytest.fixture
    def fresh_triton_cache(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> str:
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
        return str(tmp_path)

    @pytest.fixture
    def fresh_knobs(self) -> Iterator[Any]:
        from triton import knobs

        with knobs.compilation.scope(), knobs.runtime.scope(), knobs.language.scope(), knobs.nvidia.scope():
            yield knobs

    @pytest.fixture
    def with_allocator(self) -> None:
        import torch
        import triton

        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def finished(options: argparse.Namespace, start: int) -> set[str]:
    """`start` is where this run's own lines begin."""
    earlier = {name for name, case in read(options.results).items() if case.is_good or not options.retry}
    return earlier | set(read(options.results, start))


def run_pytest(options: argparse.Namespace) -> int:
    tests = options.checkout / TESTS
    arguments = [str(tests), f"--rootdir={tests}", "--noconftest", "--continue-on-collection-errors", "-qq"]
    arguments += ["--tb=line", "--assert=plain", "--disable-warnings", "-p", "no:cacheprovider", "--tilescope"]
    arguments += [f"--tilescope-arch={options.arch}", f"--tilescope-compiler={options.compiler}"]
    arguments += [f"--tilescope-compile-seconds={options.seconds}"]
    return pytest.main(arguments, [Recorder(options, finished(options, options.worker))])


def supervise(options: argparse.Namespace) -> None:
    """Starts pytest again for as long as it dies in some case. Its own output goes to a log beside the results."""

    def lines() -> int:
        return len(options.results.read_text().splitlines())

    options.results.parent.mkdir(parents=True, exist_ok=True)
    options.results.touch()
    start, log = lines(), options.results.with_suffix(".log")
    command = [sys.executable, str(Path(__file__).resolve()), *sys.argv[1:], f"--worker={start}"]
    environment = {**os.environ, "TILESCOPE_QUIET": "1", "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
    print(f"Results go to {options.results}, and pytest's output to {log}", flush=True)
    with log.open("a") as output:
        while True:
            before = lines()
            status = subprocess.run(command, stdout=output, stderr=output, env=environment).returncode
            fresh = list(read(options.results, before).values())
            if fresh and fresh[-1].outcome == "crashed":
                continue
            if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
                sys.exit(f"pytest ended with status {status} outside any case: see {log}")
            return


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=path, help="of Triton, at the installed release")
    parser.add_argument("--cases", type=int, default=4, metavar="N", help="of each test function, at most")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=10, help="of CPU for each case, and again for each compile")
    parser.add_argument("--arch", default="sm90")
    parser.add_argument("--compiler", choices=("sample", "all"), default="sample")
    parser.add_argument("--results", type=path, default="build/conformance.jsonl", help="cases in it are not rerun")
    parser.add_argument("--retry", action="store_true", help="but do rerun those that were not good")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose name matches")
    parser.add_argument("--tally", action="store_true", help="run nothing")
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (options.checkout / TESTS).is_dir():
        parser.error(f"{options.checkout} has no {TESTS}")
    if min(options.cases, options.seconds) < 1:
        parser.error("--cases and --seconds must be at least 1")
    if options.worker is not None:
        with tempfile.TemporaryDirectory() as folder:  # some tests write into the working directory
            os.chdir(folder)
            os.environ["TRITON_CACHE_DIR"] = folder  # some look for their own temporary paths in what is compiled
            sys.exit(run_pytest(options))
    if not options.tally:
        supervise(options)
    summarise(list(read(options.results).values()))


if __name__ == "__main__":
    main()
