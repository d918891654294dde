"""Reaches two things that have no public name: the IR after every pass, and a release's own assemblers."""

from tilescope import Limits, compile
from tilescope.commands.run import stored
from tilescope.toolchain.passes import pass_by_pass
from tilescope.toolchain.releases import location

from .machine_code import TOOLS


def after_each_pass(launch, release):
    """Executes the IR that each pass leaves, if it changed anything. Yields the pass's name and the tensors."""
    compiled = compile(launch, release, "sm90", until="ptx")
    stepwise, passes = pass_by_pass(launch, compiled, Limits())
    for each in passes:
        yield each.name, stored(launch, compiled, stepwise.module(each.key), "earliest", None)


def assemblers(*releases):
    return [path for release in releases for path in sorted((location(release) / "triton" / TOOLS).glob("ptxas*"))]
