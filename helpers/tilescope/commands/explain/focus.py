"""Says which mutants lie where `check`'s findings and the clues point."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from ...model.findings import Report
from ...model.source import Place
from ...util.files import shown
from . import roles
from .constants import Priority
from .def_use import addressing
from .mutants import Source
from .observations import Clue


def focus(sources: Mapping[str, Source], report: Report, clues: Sequence[Clue]) -> dict[Place, float]:
    """Gives a factor on the priority of each line that deserves one."""
    factors: dict[Place, float] = {}

    def favour(source: Source, node: ast.stmt, factor: float) -> None:
        for line in range(node.lineno, (node.end_lineno or 0) + 1):
            factors[source.file, line] = max(factors.get((source.file, line), 1.0), factor)

    by_name = {shown(file): source for file, source in sources.items()}
    for finding in (each for each in report.findings if each.severity == "error" and each.kind != "mismatch"):
        for source, line in ((by_name[file], line) for file, line in finding.places if file in by_name):
            function = source.function_at(line)
            inside = function is not None and function.name == finding.kernel
            if function and inside:
                favour(source, function, Priority.NEAR_A_FINDING)
            for node in _leading_to(source, line):
                favour(
                    source, node, Priority.AT_A_FINDING if inside or node.lineno == line else Priority.NEAR_A_FINDING
                )
    for clue in clues:
        for source, line in ((sources[file], line) for file, line in clue.loads if file in sources):
            for node in _leading_to(source, line):
                favour(source, node, 1 + Priority.AT_A_CLUE * clue.weight)
    return factors


def _leading_to(source: Source, line: int) -> list[ast.stmt]:
    """Gives the statement at a line, and those of its function that set the variables which it reads.

    For an access through a pointer that is computed elsewhere, that computation stands in for the access.
    """
    line = next((node.lineno for node in addressing(source, line)), line)
    function = source.function_at(line)
    simple = [n for n in ast.walk(function or source.tree) if isinstance(n, ast.stmt) and not hasattr(n, "body")]
    found = [node for node in simple if node.lineno <= line <= (node.end_lineno or 0)]
    read = {name for node in found for name in roles.names(node)}
    return found + [node for node in simple if function and node.lineno < line and roles.assigned(node) & read]
