"""Gives a file in KernelBench's form the test that KernelBench would run on it."""

from __future__ import annotations

import ast
import dataclasses

from .python_text import Piece

_TEST = """

if __name__ == "__main__":
    import torch

    torch.manual_seed(0)
    model = Model({settings}).cuda()
    torch.manual_seed(0)
    model_new = ModelNew({settings}).cuda()
    inputs = [x.cuda() if torch.is_tensor(x) else x for x in get_inputs()]
    with torch.no_grad():
        expected = model(*[x.clone() if torch.is_tensor(x) else x for x in inputs])
        actual = model_new(*inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-2)
"""


def with_its_test(piece: Piece) -> Piece:
    """Appends the test if the file defines `Model`, `ModelNew` and `get_inputs`, and never asks for the inputs."""
    tree = ast.parse(piece.text) if "ModelNew" in piece.text else ast.Module([], [])
    defined = {node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if not defined >= {"Model", "ModelNew", "get_inputs"} or "get_inputs" in used:
        return piece
    test = _TEST.format(settings="*get_init_inputs()" if "get_init_inputs" in defined else "")
    return dataclasses.replace(piece, text=piece.text.rstrip("\n") + "\n" + test)
