"""Gathers the mutants that are worth trying on one script."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from . import roles
from .constants import LAUNCHES
from .host_mutations import HostMutations, block_sizes, rescaled_results
from .kernel_mutations import KernelMutations
from .mutants import Mutant, Source
from .observations import Call, Observations, Tensor
from .runs import Control


class Catalogue:
    """Applies the mutation rules to the kernels and the host code that the control run reached."""

    def __init__(self, sources: Mapping[str, Source], control: Control) -> None:
        self.sources, self.control = sources, control
        self.kernels = [each for call in _distinct(control.observations) for each in self._functions(call)]

    def mutants(self) -> list[Mutant]:
        """Lists the mutants. Where two give the same text, the likelier stays."""
        found = [*(mutant for kernel in self.kernels for mutant in kernel), *self._on_the_host()]
        found = [e for e in found if any(self.sources[c.file].replaced_by(c) != c.text for c in e.changes)]
        found = [mutant for mutant in found if mutant.place not in self.control.assertions]
        unique = {tuple(sorted(mutant.changes)): mutant for mutant in sorted(found, key=lambda mutant: mutant.prior)}
        return [mutant for mutant in found if unique[tuple(sorted(mutant.changes))] is mutant]

    def rescaled(self, probe: Mutant, factor: float) -> list[Mutant]:
        found = [m for kernel in self.kernels if probe in kernel.scaled for m in kernel.rescaled(probe, factor)]
        for caller in (call.callers[0] for call in _distinct(self.control.observations)):
            if caller.place[0] in self.sources:
                found += rescaled_results(self.sources[caller.place[0]], caller, factor)
        return [mutant for mutant in found if mutant.place not in self.control.assertions]

    def _functions(self, call: Call) -> Iterator[KernelMutations]:
        """Yields the kernel, then each helper with what its first caller passes."""
        narrow = any(isinstance(value, Tensor) and value.is_narrow for value in call.arguments.values())
        known = [(self.sources[file], line) for file, line in call.functions if file in self.sources]
        waiting = {f.name: (source, f) for source, line in known if (f := source.function_at(line))}
        pending = [(call.kernel, {name: roles.kind_of_argument(value) for name, value in call.arguments.items()})]
        for name, scope in pending:
            if name not in waiting:
                continue
            kernel = KernelMutations(*waiting.pop(name), scope, narrow, call.given_nan)
            yield kernel
            for statement, seen in kernel.steps:
                for node in () if hasattr(statement, "body") else ast.walk(statement):
                    if isinstance(node, ast.Call) and roles.called(node) in waiting:
                        parameters = [each.arg for each in waiting[roles.called(node)][1].args.args]
                        given = [*zip(parameters, node.args), *((k.arg or "", k.value) for k in node.keywords)]
                        pending.append((roles.called(node), {p: roles.kind(value, seen) for p, value in given}))

    def _on_the_host(self) -> Iterator[Mutant]:
        comparison = self.control.comparison
        stack = [(file, line) for file, line in (comparison.stack if comparison else ()) if file in self.sources]
        tests = {(file, self.sources[file].function_at(line)) for file, line in stack}
        for call in _distinct(self.control.observations):
            for caller in (caller for caller in call.callers if caller.place[0] in self.sources):
                source = self.sources[caller.place[0]]
                function = source.function_at(caller.place[1])
                if function and caller.place[1] < function.body[0].lineno:  # as in a frame that Dynamo rewrote
                    continue
                yield from HostMutations(source, caller, call, function is None or (source.file, function) in tests)
                if caller is call.callers[0]:
                    yield from block_sizes(source, call)


def _distinct(observations: Observations) -> list[Call]:
    """Keeps the last few launches of each kernel, since a script stops at the comparison that fails."""
    calls = [call for call in observations.calls if not call.generated]
    return [call for i, call in enumerate(calls) if sum(later.kernel == call.kernel for later in calls[i:]) <= LAUNCHES]
