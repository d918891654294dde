"""Writes a failing variation as a script that stands alone, and that fails under plain Python on a GPU."""

from __future__ import annotations

import ast
import inspect
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ...runner.subject import Script
from ...util.rewriting import Change, Rewriter, Wrap, find_all
from ..literals import name_of
from . import harness
from .cases import definitions
from .edits import Variation, in_words
from .runs import Judged
from .survey import Survey, distinct
from .verdicts import Verdict

_TAKE_A_TOLERANCE = frozenset({"assert_close", "allclose", "assert_allclose", "isclose"})
_SUFFIX = "_counterexample"


def counterexample_text(script: Script, survey: Survey, variation: Variation, verdict: Verdict, folder: Path) -> str:
    """Gives the case with the edits made, and with what makes its fault show. The file will lie in `folder`."""
    changes = [change for edit in variation for change in edit.changes]
    text = survey.source.edited([*changes, *_tolerances(survey, verdict), *_poison(survey, verdict)])
    if survey.case.node:
        text = _only_its_test(text, survey.case.node)
    settings = list(_fences(verdict))
    settings += ['pytest_plugins = ["conftest"]'] * survey.case.fixtures
    opening = list(_paths(text, script, survey.case.fixtures, folder))
    change = in_words(variation) or "none, but for the means to see the fault"
    header = "# A counterexample from `tilescope fuzz`.\n#\n"
    header += f"# The test: {_plain(survey.case.name)}\n# The change: {_plain(change)}.\n"
    header += "# tilescope: large\n" * ("at_full_size(" in text)
    return header + _with_preamble(text, opening, settings)


def _plain(words: str) -> str:
    """Keeps a user's text on one line of a comment."""
    return " ".join(words.split())


def _tolerances(survey: Survey, verdict: Verdict) -> Iterator[Change | Wrap]:
    """Gives a sound tolerance to each comparison that lets the fault through, or that rejects mere rounding."""
    by_line: dict[int, list[Judged]] = {}
    for each in verdict.comparisons:
        if each.lines and each.lines in {known.lines for known in survey.judges}:
            by_line.setdefault(each.lines[0], []).append(each)
    for line, made in by_line.items():
        wrong = [each for each in made if each in verdict.wrong]
        hides = bool(wrong) and not any(each.held is False for each in wrong)
        retyped = any(each.sound[0] > 2 * max(r.sound[0] for r in survey.judges) for each in made)
        if hides or retyped or any(each.held is False and each not in wrong for each in made):
            rtol, atol = (max(each.sound[i] for each in made) for i in (0, 1))
            yield from _comparing_within(survey, line, rtol, atol, printed=all(each.held is None for each in made))


def _comparing_within(survey: Survey, line: int, rtol: float, atol: float, printed: bool) -> list[Change | Wrap]:
    source = survey.source
    nodes = [node for node in find_all(source.tree, ast.Call | ast.BinOp) if node.lineno <= line <= node.end_lineno]
    comparing = {call.site for call in survey.outer if call.compares and len(call.tensors) > 1}
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    for call in reversed(calls):
        known = name_of(call) in _TAKE_A_TOLERANCE and re.match(r"(torch|np|numpy)\.", source.code(call.func))
        if known and len(call.args) == 2 and all(each.arg for each in call.keywords) and not printed:
            return [*source.setting_keywords(call, rtol=repr(rtol), atol=repr(atol))]
    for call in reversed(calls):
        if source.span(call) in comparing and len(call.args) > 1 and name_of(call) not in ("abs", "max", "print"):
            return [source.wrapping(call.func, f"compared_within({rtol}, {atol}, instead_of={{}})")]
    for node in (node for node in nodes if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)):
        between = Change("", source.span(node.left)[1], source.span(node.right)[0], "")
        comma = Change(
            "", between.start, between.stop, source.replaced_by(between).replace("-", ",", 1).replace(" ,", ",")
        )
        return [source.wrapping(node, f"compared_difference({{}}, {rtol}, {atol})"), comma]
    return []


def _poison(survey: Survey, verdict: Verdict) -> Iterator[Wrap]:
    """On a GPU, unwritten memory may happen to hold the right answer."""
    if any(each.kind == "uninitialised" for each in verdict.findings):
        for call in distinct([*survey.wrappers, *(call for call in survey.backward if call.launches)]):
            yield survey.source.wrapping(survey.nodes[call.site].func, "without_unwritten_results({})")


def _fences(verdict: Verdict) -> Iterator[str]:
    """On a GPU, most overruns land in other live memory and go unnoticed."""
    for each in [each for each in verdict.findings if each.rule == "out-of-bounds/allocation"][:1]:
        past_the_end = each.details.get("bytes_past_end", 1) > 0
        yield f"fence({each.kernel!r}, {each.details['tensor']!r}, at_the_end={past_the_end})"


def _only_its_test(text: str, node: str) -> str:
    """Removes the other tests and any main block, renames the test, and has plain Python run it."""
    source = Rewriter(text)
    own = definitions(source.tree, node)
    holders = [source.tree, *own[:-1]]
    tests = [n for each in holders for n in each.body if getattr(n, "name", "").lower().startswith("test")]
    used = {n.id for n in ast.walk(source.tree) if isinstance(n, ast.Name)}
    dropped = [n for n in tests if n not in own and n.name not in used]  # type: ignore[attr-defined]
    dropped += [n for n in source.tree.body if isinstance(n, ast.If) and "__name__" in source.code(n.test)]
    firsts = {n: min(each.lineno for each in (n, *getattr(n, "decorator_list", ()))) for n in dropped}
    text = source.edited(source.replacing_lines(first, n.end_lineno or 0) for n, first in firsts.items())
    name = node.rpartition("::")[2]
    text = re.sub(r"\n{4,}", "\n\n\n", text) if '"""' not in text else text
    text = text if name in used else re.sub(rf"\bdef {name}\(", f"def {name}{_SUFFIX}(", text)
    return (
        text.rstrip("\n")
        + '\n\n\nif __name__ == "__main__":\n    import pytest\n\n    raise SystemExit(pytest.main([__file__, "-q"]))\n'
    )


def _paths(text: str, script: Script, fixtures: bool, folder: Path) -> Iterator[str]:
    """Yields the statements with which a file in `folder` imports what the subject does from around itself."""
    tree = ast.parse(text)
    names = [alias.name for node in find_all(tree, ast.Import) for alias in node.names] + ["conftest"] * fixtures
    names += [node.module for node in find_all(tree, ast.ImportFrom) if node.module and not node.level]
    root = next(each for each in (script.folder, *script.folder.parents) if not (each / "__init__.py").exists())
    relative = any(node.level for node in find_all(tree, ast.ImportFrom))
    homes = [root] * relative
    for top in dict.fromkeys(name.partition(".")[0] for name in names):
        places = [script.folder, *script.folder.parents] if top == "conftest" else [script.folder, root, Path.cwd()]
        homes += [each for each in places if (each / f"{top}.py").is_file() or any((each / top).glob("*.py"))][:1]
    for home in dict.fromkeys(os.path.relpath(each, folder.resolve()) for each in homes):
        yield f"sys.path.insert(0, os.path.normpath(os.path.join(os.path.realpath(__file__), '..', {home!r})))"
    if relative:
        yield f"__package__ = {'.'.join(script.folder.relative_to(root).parts)!r}"


def _with_preamble(text: str, paths: list[str], settings: list[str]) -> str:
    """Puts the paths before the script's imports, and the functions that it needs and their settings after them."""
    source = Rewriter(text)
    body = source.tree.body
    opening = [
        n
        for n in body[:3]
        if getattr(n, "module", "") == "__future__" or (n is body[0] and ast.get_docstring(source.tree))
    ]
    leading = next(
        (i for i, n in enumerate(body) if n not in opening and not isinstance(n, ast.Import | ast.ImportFrom)),
        len(body),
    )
    changes = []
    if paths:
        line = max((n.end_lineno or 0 for n in opening), default=0)
        changes.append(source.replacing_lines(line + 1, line, "import os\nimport sys\n\n" + "\n".join(paths) + "\n\n"))
    if parts := [*helpers_for("\n".join([text, *settings])), *["\n".join(settings)] * bool(settings)]:
        imports = (
            ""
            if re.search(r"^import torch$", text[: source.span(body[leading - 1])[1]], re.M) and leading
            else "import torch\n"
        )
        line = body[leading - 1].end_lineno or 0 if leading else 0
        block = "\n\n\n".join(parts)
        changes.append(source.replacing_lines(line + 1, line, f"{imports}\n\n{block}\n\n"))
    return source.edited(changes)


def helpers_for(text: str) -> list[str]:
    """Gives the source of the harness's functions that a text uses, directly or through one another."""
    known = {name: inspect.getsource(value) for name, value in vars(harness).items() if inspect.isfunction(value)}
    needed: set[str] = set()
    pending = [text]
    while pending:
        tree = ast.parse(pending.pop())
        own = {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}
        bound = {node.id for node in find_all(tree, ast.Name) if isinstance(node.ctx, ast.Store)}
        bound |= {node.arg for node in find_all(tree, ast.arg)}
        fresh = ({node.id for node in find_all(tree, ast.Name)} - own - bound) & known.keys() - needed
        needed |= fresh
        pending += [known[name] for name in fresh]
    untyped = re.compile(r": Any(?=[,)])| -> (list\[Any\]|Any)")
    return [untyped.sub("", code).rstrip("\n") for name, code in known.items() if name in needed]


def pasteable(original: str, text: str) -> str:
    """Gives the statements that a counterexample has and its subject lacks, less imports and the main block."""
    before, after = Rewriter(original), Rewriter(text)
    had = {ast.dump(node) for node in before.tree.body}
    new = [node for node in after.tree.body if ast.dump(node) not in had and not isinstance(node, ast.If | ast.Import)]
    lines = text.split("\n")
    spans = [(min(each.lineno for each in (n, *getattr(n, "decorator_list", ()))), n.end_lineno) for n in new]
    parts = ("\n".join(lines[first - 1 : last]) for first, last in spans)
    return "\n\n\n".join(part for part in parts if not part.startswith(("sys.path", "pytest_plugins", "__package__")))
