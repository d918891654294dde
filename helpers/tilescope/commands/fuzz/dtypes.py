"""Varies the types of a test's tensors."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .edits import Edit, Variation
from .survey import Survey
from .words import FLOATS


def dtype_edits(survey: Survey) -> Iterator[Variation]:
    """Changes the float types that the test names, or else converts what it draws."""
    if not survey.wrappers:
        return
    source, spelt = survey.source, {"half": "float16", "float": "float32"}
    given = [each.dtype for call in survey.wrappers for each in call.tensors if each.dtype in FLOATS]
    named: dict[str, list[ast.Attribute]] = {}
    for node, above, own in survey.literals:
        if own and isinstance(node, ast.Attribute) and not isinstance(above[0], ast.Compare | ast.Dict):
            name = spelt.get(node.attr, node.attr)
            if source.code(node.value) == "torch" and name in given:
                named.setdefault(name, []).append(node)
    floats = [draw for draw in survey.draws if draw.results and draw.results[0].dtype in FLOATS]
    for old in dict.fromkeys(given):
        for rank, new in enumerate(each for each in FLOATS if each != old):
            words = f"{new} in place of {old}"
            if old in named:
                yield (
                    Edit("dtype", "dtype", words, tuple(source.replacing(n, f"torch.{new}") for n in named[old]), rank),
                )
            drawn = [
                draw
                for draw in floats
                if draw.results[0].dtype == old and "dtype" not in source.code(survey.nodes[draw.site])
            ]
            casts = [source.wrapping(survey.nodes[draw.site], f"retyped({{}}, torch.{new})") for draw in drawn]
            moves = [source.wrapping(survey.nodes[call.site], f"{{}}.to(torch.{new})") for call in survey.modules]
            if casts and len(set(given)) == 1:
                yield (Edit("dtype", "dtype", words, (*casts, *moves), rank),)
            for draw, cast in zip(drawn, casts if len(casts) > 1 else ()):
                yield (Edit("dtype", "dtype", f"{survey.name_of_draw(draw)} in {words}", (cast,), rank + 6, True),)
    for draw in (draw for draw in survey.draws if draw.results and draw.results[0].dtype in ("int32", "int64")):
        old = draw.results[0].dtype
        new, name = "int32" if old == "int64" else "int64", survey.name_of_draw(draw)
        cast = source.wrapping(survey.nodes[draw.site], f"retyped({{}}, torch.{new})")
        yield (Edit("dtype", f"dtype of {name}", f"{name} in {new} in place of {old}", (cast,), 4, True),)
