"""What import-linter does not see."""

import ast
from pathlib import Path

import pytest

import tilescope

pytestmark = pytest.mark.quick


def test_no_module_uses_anothers_private_names():
    trees = {path: ast.parse(path.read_text()) for path in Path(tilescope.__file__).parent.rglob("*.py")}

    def defined(tree):
        functions = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        stored = [node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store)]
        return functions | {getattr(node, "attr", None) or getattr(node, "id", None) for node in stored}

    own = {path: defined(tree) for path, tree in trees.items()}
    ours, reached = set().union(*own.values()), []
    for path, tree in trees.items():
        foreign = ours - own[path]
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                names = [alias.name for alias in node.names]
            elif (
                getattr(getattr(node, "value", None), "id", None) == "torch"
            ):  # a name of torch's may match one of ours
                names = []
            else:
                names = [node.attr] if isinstance(node, ast.Attribute) and node.attr in foreign else []
            reached += [f"{path.name}: {name}" for name in names if name[0] == "_" and name[-1] != "_"]
    assert not reached


def test_each_folder_of_the_package_has_a_quick_test():
    tests = Path(__file__).parents[1]
    folders = {path.parent.name for path in Path(tilescope.__file__).parent.glob("*/__init__.py")}
    covered = {path.parent.name for path in tests.glob("*/test_*.py") if "pytest.mark.quick" in path.read_text()}
    assert folders - covered == set()
