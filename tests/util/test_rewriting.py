"""The rewriter changes what it is asked to, and keeps the meaning of the rest."""

import ast

import pytest

from tilescope.util.rewriting import Rewriter, find_all


@pytest.mark.parametrize(
    "line, text, edited",
    [
        ("é = a * old", "b + c", "é = a * (b + c)"),
        ("y = old - a", "b - c", "y = b - c - a"),
        ("y = a - old", "b - c", "y = a - (b - c)"),
        ("y = old.to(t)", "b * c", "y = (b * c).to(t)"),
        ("y = f(old)", "b, c", "y = f((b, c))"),
    ],
)
def test_an_edit_keeps_its_meaning_in_place(line, text, edited):
    source = Rewriter(line)
    (node,) = (node for node in find_all(source.tree, ast.Name) if node.id == "old")
    assert source.edited([source.replacing(node, text)]) == edited


def test_a_block_is_never_left_empty():
    source = Rewriter("if x:  # kept\n    a = 1\n    b = 2\nc = 3\n")
    a, b, _ = find_all(source.tree, ast.Assign)
    assert source.edited([source.deleting(a)]) == "if x:  # kept\n    b = 2\nc = 3\n"
    both = [source.deleting(each, along_with=[a, b]) for each in (a, b)]
    assert source.edited(both) == "if x:  # kept\n    pass\nc = 3\n"
