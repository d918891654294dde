"""What import-linter does not see."""

import ast
from pathlib import Path

import tilescope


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
