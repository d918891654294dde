"""Shrinks the sizes of a script whose comparison fails. The search has a process of its own, as the script had."""

from __future__ import annotations

import ast
import contextlib
import pickle
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ...core.errors import TilescopeError
from ...core.files import is_stream, write_atomically
from ...core.process import child, python_running, unattended
from ...core.progress import Progress
from ...core.reading import Script
from ...core.settings import Settings
from ...session.jobs import Job
from . import symptoms
from .results import ShapeReduction
from .shape_search import Best, Order
from .standalone import relocated


def shrink_shapes(
    script: Script, arguments: Sequence[str], settings: Settings, job: Job, path: Path | None, deadline: float
) -> ShapeReduction:
    """`job` is the run of the script as it is."""
    file = None if path is None or is_stream(path) else path  # a stream cannot take back a draft
    text = relocated(script, file, any(not script.is_at(Path(module)) for module in job.modules))
    best = Best.of(text, {}, job.extras[symptoms.attach], job.report)
    first, written = best.symptom, None
    with tempfile.TemporaryDirectory(prefix="tilescope-") as folder, Progress("Shrinking") as progress:
        order = Order(text, file or Path(folder, "reduced.py"), list(arguments), settings, Path(folder, "answer"))
        write_atomically(Path(folder, "order"), pickle.dumps(order))
        command = [*python_running(f"{__package__}.shape_search"), str(Path(folder, "order"))]
        with child(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=unattended()) as process:
            while True:
                over = process.poll() is not None or time.monotonic() > deadline
                if order.answer.exists():
                    answer: Best | TilescopeError = pickle.loads(order.answer.read_bytes())
                    if isinstance(answer, TilescopeError):
                        raise answer
                    best = answer
                    first = first if best.sizes else best.symptom
                if file is not None and best.text != written and (over or order.answer.exists()):
                    write_atomically(file, written := best.text)
                if over or best.finished:
                    break
                progress.advance(0, f"{best.tried} candidates")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
    if path is not None and file is None:
        write_atomically(path, best.text)
    statements = sum(isinstance(node, ast.stmt) for node in ast.walk(ast.parse(script.text)))
    return ShapeReduction(
        best.finding,
        best.text,
        (statements, statements),
        (len(script.text), len(best.text)),
        best.tried,
        best.finished,
        path,
        best.sizes,
        (first.wrong, best.symptom.wrong),
        (first.elements, best.symptom.elements),
    )
