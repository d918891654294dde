"""Defines mutants, which are small changes to the user's source, and turns them into texts and patches."""

from __future__ import annotations

import ast
import dataclasses
import difflib
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from ...model.source import Place, first_line
from ...util.files import shown
from ...util.rewriting import Change, Rewriter
from .constants import Prior

_ORDINALS = ("first", "second", "third", "fourth", "fifth")


class Family(Enum):
    """Says what a mutant tests. The value is the question, as the page asks it."""

    REACH = "Which lines lead to the wrong elements?"
    LAYOUT = "Does the layout of an argument matter?"
    ALIASING = "Does the kernel overwrite something that is still needed?"
    BLOCKS = "Does the block size matter?"
    PADDING = "Do masked lanes or unwritten memory matter?"
    PRECISION = "Is it rounding?"
    INDEX = "Is an index, a stride or a bound off?"
    LOGIC = "Is a condition or the order of statements off?"
    FORMULA = "Is a term or a factor off?"
    HOST = "Does the host pass something wrong?"


# What it means if a mutant of this family makes the comparison pass.
REASONS = {
    Family.LAYOUT: "the kernel assumes other strides than its argument has, so it reads or writes the wrong elements",
    Family.ALIASING: "the kernel overwrites a tensor whose old values are still needed",
    Family.PADDING: "lanes that hold no real data, because they are masked off or unwritten, get into the result",
    Family.PRECISION: "the formula is right, but this step works in a type too narrow for it, and rounding adds up",
    Family.INDEX: "an index, a stride or a bound here selects other elements than the reference uses",
    Family.LOGIC: "a condition or the order of statements here makes the kernel skip a step, or take one too many",
    Family.FORMULA: "the formula here differs from the reference's, by a term, a factor or an operation",
    Family.HOST: "the code that launches the kernel passes it another value than it expects",
}


@dataclass(frozen=True)
class Mutant:
    """Holds a small change to the source, with the line that it blames if it helps."""

    changes: tuple[Change, ...]
    place: Place
    family: Family
    prior: float  # how likely a fix of this sort is, from 0 to 1; it orders the search and breaks ties
    words: str  # completes "with ..., the error falls"
    blames: tuple[tuple[Place, str], ...] = ()  # lines that a success accuses before its own, each with a remark
    drawback: str = ""  # what is amiss with it even if it passes, so that any other fix is preferred

    def plus(self, other: Mutant) -> Mutant | None:
        """Combines two mutants, blaming this one's line. Gives None if they touch the same text."""
        changes = sorted([*self.changes, *other.changes])
        if any(a.file == b.file and a.stop > b.start for a, b in itertools.pairwise(changes)):
            return None
        words = f"{self.words} and, at line {other.place[1]}, {other.words}"
        prior, drawback = min(self.prior, other.prior), self.drawback or other.drawback
        return dataclasses.replace(self, changes=tuple(changes), prior=prior, words=words, drawback=drawback)


class Source(Rewriter):
    """Makes the mutants of one file."""

    def place(self, node: ast.expr | ast.stmt) -> Place:
        return self.file, node.lineno

    def function_at(self, line: int) -> ast.FunctionDef | None:
        """Finds the innermost function that covers a line, with its decorators."""
        functions = [node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef)]
        covering = [f for f in functions if first_line(f) <= line <= (f.end_lineno or 0)]
        return max(covering, key=lambda function: function.lineno, default=None)

    def swap(self, node: ast.expr | ast.stmt, text: str, family: Family, prior: float) -> Mutant:
        words = f"`{_brief(text)}` in place of {self._which(node)}`{_brief(self.code(node))}`"
        return Mutant((self.replacing(node, text),), self.place(node), family, prior, words)

    def _which(self, node: ast.expr | ast.stmt) -> str:
        """Gives words such as "the second " if the node's line holds its text more than once."""
        line = self.text.split("\n")[node.lineno - 1].encode()
        pattern = rb"(?<![\w.])" + re.escape(self.code(node).encode()) + rb"(?!\w)"
        starts = [found.start() for found in re.finditer(pattern, line.partition(b"  #")[0])]
        if len(starts) < 2 or node.col_offset not in starts:
            return ""
        number = starts.index(node.col_offset)
        return f"the {_ORDINALS[number]} " if number < len(_ORDINALS) else f"occurrence {number + 1} of "

    def with_keyword(self, call: ast.Call, name: str, value: str, family: Family, prior: float) -> Mutant:
        given = next((keyword for keyword in call.keywords if keyword.arg == name), None)
        if given is not None:
            return self.swap(given.value, value, family, prior)
        change = self.adding_keyword(call, name, value)
        return Mutant((change,), self.place(call), family, prior, f"`{name}={value}` added")

    def is_touched(self, node: ast.expr, mutant: Mutant) -> bool:
        start, stop = self.span(node)
        return any(change.file == self.file and start <= change.start < stop for change in mutant.changes)


def _brief(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 90 else f"{text[:42]} ... {text[-42:]}"


def texts(sources: Mapping[str, Source], mutant: Mutant) -> dict[str, str]:
    """Gives the new text of each file that it changes."""
    files = dict.fromkeys(change.file for change in mutant.changes)
    return {file: sources[file].edited(change for change in mutant.changes if change.file == file) for file in files}


def patch(sources: Mapping[str, Source], mutant: Mutant) -> str:
    """Gives the mutant as a unified diff."""
    lines: list[str] = []
    for file, text in texts(sources, mutant).items():
        old, new = (version.removesuffix("\n").split("\n") for version in (sources[file].text, text))
        lines += difflib.unified_diff(old, new, shown(file), shown(file), n=2, lineterm="")
    return "\n".join(lines) + "\n"


def confusable(a: str, b: str) -> float:
    """Gives what is added to a prior because one name is easily written for the other."""
    return Prior.SIMILAR_NAME * difflib.SequenceMatcher(None, a.lower(), b.lower()).ratio() ** 2
