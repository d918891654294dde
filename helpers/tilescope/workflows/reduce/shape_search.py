"""The process that runs a script with ever smaller sizes, and publishes the best so far after each run."""

from __future__ import annotations

import os
import pickle
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import torch

from ...capture.discarding import discard_writes
from ...capture.patching import Patches
from ...core.errors import TilescopeError
from ...core.files import write_atomically
from ...core.findings import Finding, Report
from ...core.pasted import Piece
from ...core.reading import Script
from ...core.settings import Settings
from ...render.text import unchecked_text
from ...session.script import run_script
from ...session.session import Session
from ...toolchain.compiler import naming_passes
from .results import changes
from .sizes import Sizes
from .symptoms import Symptom, Symptoms, attach


@dataclass(frozen=True)
class Order:
    text: str
    path: Path  # the file that the text is meant for
    arguments: list[str]
    settings: Settings
    answer: Path


@dataclass
class Best:
    text: str
    sizes: dict[int, int]
    symptom: Symptom
    finding: Finding | None
    tried: int = 0
    finished: bool = False

    @classmethod
    def of(cls, text: str, sizes: dict[int, int], symptoms: Symptoms, report: Report) -> Best:
        finding = next((finding for finding in report.findings if finding.kind == "mismatch"), None)
        return cls(text, sizes, symptoms.by_key[symptoms.failing[0]], finding)


def search(order: Order) -> None:
    """The largest size goes first, which makes every later run cheaper."""

    def publish(answer: Best | TilescopeError) -> None:
        write_atomically(order.answer, pickle.dumps(answer))

    text = _titled(order, order.text, {})
    first, allowed = _run(order, text)
    if not first.failing:
        cause = "".join(f": {unchecked_text(entry)}" for entry in allowed.unchecked[:1])
        return publish(TilescopeError(f"cannot reduce the mismatch: a copy of the script did not repeat it{cause}"))
    sizes, best = Sizes(order.text, first.extents), Best.of(text, {}, first, allowed)
    tried: set[tuple[int, int]] = set()
    blocks = first.blocks
    while steps := [(s, n) for s in sizes.values for n in sizes.smaller(s, best.sizes, blocks) if (s, n) not in tried]:
        publish(best)
        size, smaller = steps[0]
        tried.add(steps[0])
        chosen = dict(sorted({**best.sizes, size: smaller}.items(), reverse=True))
        text = _titled(order, sizes.text(chosen), chosen)
        symptoms, report = _run(order, text)
        if symptoms.are_like(first) and _faults(report) <= _faults(allowed):
            best, blocks = Best.of(text, chosen, symptoms, report), symptoms.blocks
        best.tried = len(tried)
    best.finished = True
    publish(best)


def _faults(report: Report) -> set[tuple[object, ...]]:
    return {
        *((f.kind, f.file, f.line) for f in report.findings),
        *((u.kernel, u.file, u.line) for u in report.unchecked),
    }


def _titled(order: Order, text: str, sizes: dict[int, int]) -> str:
    """Always as many lines, so that a comparison keeps its place from run to run."""
    lines = [
        f"Only sizes are shrunk ({changes(sizes) or 'none could be'}). The kernels and the reference are as they were."
    ]
    lines += [f"Run it with the arguments {shlex.join(order.arguments)!r}."] if order.arguments else []
    return "".join(f"# {line}\n" for line in lines) + text


def _run(order: Order, text: str) -> tuple[Symptoms, Report]:
    session = Session(order.settings)
    script = Script(order.path.name, order.path, (Piece(str(order.path), text),), source="")  # it is not on disk yet
    with Patches() as patches:
        patches.callback(os.chdir, os.getcwd())
        patches.callback(torch.set_default_dtype, torch.get_default_dtype())
        patches.callback(torch.set_grad_enabled, True)
        discard_writes(patches)
        symptoms = attach(session, patches)
        run_script(session, script, order.arguments, lambda: 2)
    return symptoms, session.report


def main() -> None:
    naming_passes.set(False)
    search(pickle.loads(Path(sys.argv[1]).read_bytes()))
