"""Which values flow into which, through loops, branches and calls."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable

from .model import Module, Op, Var
from .traits import READS

_FROM_ANYWHERE = READS | {"tt.int_to_ptr", "ttg.local_load", "ttg.global_scratch_alloc"}


class Flow:
    def __init__(self, module: Module) -> None:
        self._parameters = module.kernel.regions[0][0].args
        self.ops = tuple(module.root.walk())
        self.handed: dict[Var, list[Var]] = defaultdict(list)  # values that control flow passes on unchanged
        for op in self.ops:
            for targets, sources in _handovers(op, module):
                for target, source in zip(targets, sources):
                    self.handed[target].append(source)

    def inputs(self, var: Var) -> list[Var]:
        return self.handed[var] if var in self.handed else var.op.operands if var.op else []

    def behind(self, start: Iterable[Var], through: Callable[[Var], bool] = lambda var: True) -> set[Var]:
        """`start` and all that it is computed from. Looks no further behind a variable that `through` refuses."""
        seen = set(start)
        stack = list(seen)
        while stack:
            var = stack.pop()
            if through(var):
                fresh = [source for source in self.inputs(var) if source not in seen]
                seen.update(fresh)
                stack += fresh
        return seen

    def roots(self, pointers: Iterable[Var]) -> list[int] | None:
        """The positions of the kernel's arguments that these may come from. None if they could point anywhere."""
        behind = set(filter(_is_address, self.behind(pointers, _is_address)))
        sources = (var for var in behind if var not in self.handed and var not in self._parameters)
        if any(var.op is None or var.op.name in _FROM_ANYWHERE for var in sources):
            return None
        return [i for i, var in enumerate(self._parameters) if var in behind]


def _is_address(var: Var) -> bool:
    return var.type.element in ("ptr", "desc")


@functools.lru_cache(maxsize=256)
def flow(module: Module) -> Flow:
    return Flow(module)


def made_by(var: Var, names: frozenset[str]) -> bool:
    return var.op is not None and var.op.name in names


def _handovers(op: Op, module: Module) -> list[tuple[list[Var], list[Var]]]:
    bodies = [region[0] for region in op.regions if region and region[0].ops]
    yields = [body.ops[-1].operands for body in bodies]
    match op.name:
        case "scf.if":
            return [(op.results, values) for values in yields]
        case "scf.for":
            counter, carried = bodies[0].args[:1], bodies[0].args[1:]
            bounds = [(counter, [bound]) for bound in op.operands[:3]]
            return bounds + [(to, values) for to in (carried, op.results) for values in (op.operands[3:], yields[0])]
        case "scf.while":
            test, body = bodies
            passed = yields[0][1:]
            return [(test.args, op.operands), (test.args, yields[1]), (body.args, passed), (op.results, passed)]
        case "ttg.warp_specialize":
            holder = bodies[1].ops[-1]
            captures = op.operands or holder.operands
            return [(op.results, yields[0]), *((region[0].args, captures) for region in holder.regions)]
        case "cf.br":
            return [(op.successors[0].args, op.operands)]
        case "cf.cond_br":
            return [(block.args, values) for block, values in zip(op.successors, op.segments(op.operands)[1:])]
        case "tt.call":
            callee = module.functions[op.attrs["callee"]]
            returns = [(op.results, end.operands) for end in callee.walk() if end.name == "tt.return"]
            return [(callee.regions[0][0].args, op.operands), *returns]
    return []
