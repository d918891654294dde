"""What a kernel looks like after each pass that changes it."""

from __future__ import annotations

from dataclasses import dataclass

from ..model.launch import Launch
from ..model.options import Limits
from ..util.errors import Unsupported
from .compiler import Compiled, compile

SOURCE = "source"  # the stage that says what the source means


@dataclass(frozen=True)
class Pass:
    name: str  # as MLIR announces it
    stage: str  # the one that it helps to make: ttir or ttgir
    key: str  # of its result among the stages


def pass_by_pass(launch: Launch, like: Compiled, limits: Limits) -> tuple[Compiled, list[Pass]]:
    """The passes that change the kernel, in order, from TritonCombineOps to the end of the TTGIR."""
    compiled = compile(launch, like.triton, like.arch, until="ttgir", limits=limits, each_pass=True)
    if compiled.failure is not None:
        raise Unsupported(f"the IR between the passes could not be had: {compiled.failure}")
    named = [(key.split(" "), key) for key in compiled.stages if " " in key]
    return compiled, [Pass(name, stage, key) for (_, stage, name), key in sorted(named, key=lambda n: int(n[0][0]))]
