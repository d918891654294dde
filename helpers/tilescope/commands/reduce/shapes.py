"""Shrinks the sizes of a script whose comparison fails."""

from __future__ import annotations

import ast
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...model.findings import Report
from ...model.options import Settings
from ...render.text import unchecked_text
from ...runner.jobs import Job
from ...runner.pool import Pool
from ...runner.python_text import Piece
from ...runner.script import rerun_script
from ...runner.subject import Script
from ...runner.worker import OutOfTime
from ...session.session import Session
from ...toolchain.compiler import naming_passes
from ...util.errors import TilescopeError
from ...util.files import is_stream, write_atomically
from ...util.progress import Progress
from .results import ShapeReduction, changes
from .sizes import Sizes
from .standalone import relocated
from .symptoms import Symptom, SymptomRecorder, Symptoms


@dataclass
class _Candidate:
    text: str
    sizes: dict[int, int]
    symptoms: Symptoms
    report: Report

    @property
    def symptom(self) -> Symptom:
        return self.symptoms.by_key[self.symptoms.failing[0]]


def shrink_shapes(
    script: Script, arguments: Sequence[str], settings: Settings, job: Job, path: Path | None, deadline: float
) -> ShapeReduction:
    """Searches for smaller sizes that fail in the same way. `job` is the run of the unchanged script."""
    file = None if path is None or is_stream(path) else path  # a stream cannot take back a draft
    text = relocated(script, file, any(not script.is_at(Path(module)) for module in job.modules))
    first = best = _Candidate(text, {}, job.results[SymptomRecorder], job.report)
    service = f"{__name__}:ScriptChecker", file or script.folder / "reduced.py", list(arguments), settings
    with Progress("Shrinking", None, "candidates") as progress, Pool(*service, progress=progress, size=1) as pool:
        pool.deadline, tried, finished = deadline, -1, True  # the first run is of the script as it is
        try:
            for candidate in _search(pool, text, script.node, arguments):
                if candidate is not best and file is not None:
                    write_atomically(file, candidate.text)
                first, best, tried = first if candidate.sizes else candidate, candidate, tried + 1
                progress.advance()
        except OutOfTime:
            finished = False
    if path is not None:
        write_atomically(path, best.text)
    statements = sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(script.text)))
    return ShapeReduction(
        next((finding for finding in best.report.findings if finding.kind == "mismatch"), None),
        best.text,
        (statements, statements),
        (len(script.text), len(best.text)),
        max(tried, 0),
        finished,
        path,
        best.sizes,
        (first.symptom.wrong, best.symptom.wrong),
        (first.symptom.elements, best.symptom.elements),
    )


def _search(pool: Pool, original: str, node: str | None, arguments: Sequence[str]) -> Iterator[_Candidate]:
    """The best so far, after each run. The largest size goes first, which makes every later run cheaper."""

    def run(text: str, sizes: dict[int, int]) -> _Candidate:
        test = node and _with_sizes(node, sizes)
        text = _titled(text, sizes, test, arguments)
        return _Candidate(text, sizes, *(pool.call("check", text, test) or (Symptoms(), Report("", ""))))

    first = best = run(original, {})
    if not first.symptoms.failing:
        cause = "".join(f": {unchecked_text(entry)}" for entry in first.report.unchecked[:1])
        raise TilescopeError(f"cannot reduce the mismatch: a copy of the script did not repeat it{cause}")
    yield best
    sizes, tried = Sizes(original, first.symptoms.extents), set[tuple[int, int]]()
    while True:
        steps = ((s, n) for s in sizes.values for n in sizes.smaller(s, best.sizes, best.symptoms.blocks))
        if (step := next((step for step in steps if step not in tried), None)) is None:
            return
        tried.add(step)
        chosen = dict(sorted({**best.sizes, step[0]: step[1]}.items(), reverse=True))
        candidate = run(sizes.text(chosen), chosen)
        if candidate.symptoms.are_like(first.symptoms) and _faults(candidate.report) <= _faults(first.report):
            best = candidate
        yield best


def _faults(report: Report) -> set[tuple[object, ...]]:
    return {
        *((f.kind, f.file, f.line) for f in report.findings),
        *((u.kernel, u.file, u.line) for u in report.unchecked),
    }


def _with_sizes(node: str, sizes: dict[int, int]) -> str:
    """Renames a parametrised test, whose id spells its sizes: `test_norm[fp16-1000]` becomes `test_norm[fp16-104]`."""
    name, bracket, parameters = node.partition("[")
    return name + bracket + re.sub(r"(?<![\w.])\d+(?![\w.])", lambda n: str(sizes.get(int(n[0]), n[0])), parameters)


def _titled(text: str, sizes: dict[int, int], node: str | None, arguments: Sequence[str]) -> str:
    """Always as many lines, so that a comparison keeps its place from run to run."""
    lines = [
        f"Only sizes are shrunk ({changes(sizes) or 'none could be'}). The kernels and the reference are as they were."
    ]
    lines += [f"The test that fails is {node}."] if node else []
    lines += [f"Run it with the arguments {shlex.join(arguments)!r}."] if arguments else []
    return "".join(f"# {line}\n" for line in lines) + text


class ScriptChecker:
    """Checks candidates in a worker, each as if it stood at `path`."""

    def __init__(self, path: Path, arguments: list[str], settings: Settings) -> None:
        naming_passes.set(False)
        self.path, self.arguments, self.settings = path, arguments, settings

    def check(self, text: str, node: str | None) -> tuple[Symptoms, Report]:
        session = Session(self.settings)
        session.plugins.append(recorder := SymptomRecorder(session))
        script = Script(self.path.name, self.path, (Piece(str(self.path), text),), "", node=node)  # not on disk yet
        rerun_script(session, script, self.arguments)
        return recorder.result(), session.report
