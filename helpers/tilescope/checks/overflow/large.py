"""Finds 32-bit products in addresses that are fine in this run, and wrap before a tensor fills a GPU.

The launch is imagined to grow along the dimension that a product walks, with all tensors that its index walks too.
A dimension ends where a product with a longer step takes over. The innermost one, a single row, is never grown, and
nor is a grid whose programs each loop over a share of the work.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...ir import Op, Var
from ...machine.access import Access
from ...machine.memory import View
from ...model.options import Settings
from ...toolchain.targets import GPU_BYTES, target
from ..base import Check
from .addresses import Addresses, Term

_WRAP = 2**31


@dataclass(eq=False)
class Large(Check):
    """Reports the size of tensor from which an address wraps. It runs only with `--large`."""

    settings: Settings

    def __post_init__(self) -> None:
        self._sites: dict[tuple[Op, View], None] = {}

    def on_access(self, access: Access) -> None:
        if self.settings.large and access.view.extent:
            self._sites[access.op, access.view] = None

    def finish(self) -> None:
        if not self._sites:
            return
        execution = self.execution
        pairs = zip(execution.module.kernel.regions[0][0].args, execution.arguments.values(execution.module))
        scalars = {var: int(value.data[0]) for var, value in pairs if var.type.element in ("i32", "i64")}
        self._addresses = Addresses(execution.graph, scalars, execution.launch.grid)
        for access, view in self._sites:
            terms = self._addresses.terms(access.operands[0])
            for term in terms:
                longer = [other.step for other in terms if self._is_outside(other, term)]
                if longer and not any(other.step < term.step for other in terms):
                    continue
                if self._moves(term) or len(terms) == 1 or term.step // view.itemsize in view.strides:
                    span = min([view.extent * view.itemsize, *longer])
                    for product in self._wrapping(term, span):
                        self._report(product, access, view, span)

    def _is_outside(self, other: Term, term: Term) -> bool:
        """Where a block happens to be as wide as a row, the steps tie. The stride is then the outer one."""
        if other.step == term.step:
            return (other.constant, not self._moves(other)) < (term.constant, not self._moves(term))
        return other.step > term.step and self._moves(other)

    def _moves(self, term: Term) -> bool:
        """In a small run, a block may be wider than its tensor. Its step then says nothing about the layout."""
        grid, sources = self.execution.launch.grid, self._addresses.positions(term.index)
        still = [var for var in sources if var.op and var.op.name == "tt.get_program_id"]
        ranges = any(var.op and var.op.name == "tt.make_range" for var in self.execution.graph.behind([term.index]))
        return ranges or len(still) < len(sources) or any(var.op and grid[var.op.attrs["axis"]] > 1 for var in still)

    def _wrapping(self, term: Term, span: int) -> Iterator[Term]:
        """The outermost products that wrap. Widening an index mends what is computed from it too."""
        addresses, growth = self._addresses, _WRAP * term.weight / span
        if addresses.is_fixed_by_the_card(term.index, target(self.execution.compiled.arch).processors):
            return
        positions = addresses.positions(term.index)
        # An argument that grows as fast as the product reaches Triton as an int64, and widens the loop that it bounds.
        bounds = [addresses.scalars.get(var, 0) for var in self.execution.graph.behind([term.index])]
        widens = all(var.op is None for var in positions) and max(bounds) * term.weight >= span
        narrow = term.op.type.element == "i32" and addresses.most(term.op.results[0]) >= _WRAP
        if positions and narrow and not widens and growth * self._largest_walked_by(positions) <= GPU_BYTES:
            yield term
        else:
            for inner in term.inner:
                yield from self._wrapping(inner, span)

    def _largest_walked_by(self, positions: set[Var]) -> int:
        walked = [view for op, view in self._sites if positions & self._addresses.positions(op.operands[0])]
        return max(view.extent * view.itemsize for view in walked)

    def _report(self, term: Term, access: Op, view: View, span: int) -> None:
        growth, outermost = _WRAP * term.weight / span, span == view.extent * view.itemsize
        elements = round(growth * view.extent)
        makers = (var.op for var in self._addresses.positions(term.index))
        axes = sorted({op.attrs["axis"] for op in makers if op and op.name == "tt.get_program_id"})
        name = "sum" if term.op.name == "arith.addi" else "product"
        fields = {
            "message": f"this 32-bit {name} is part of an address, and wraps around at a larger size of {view.name}",
            "example": f"{view.name} has {view.extent:,} elements here. It wraps from {elements:,} on "
            f"({elements * view.itemsize / 2**30:.3g} GiB)"
            + ("" if outermost else ", if an inner dimension grows and the outer ones stay"),
            "advice": "convert an operand with .to(tl.int64) before the arithmetic, not after it",
            "details": {"tensor": view.name, "wraps_from_elements": elements, "grid_axes": axes},
        }
        ops = [(term.op, ""), (access, "the access that uses it")]
        severity = "error" if outermost else "warning"
        self.diagnostics.note(
            "int-overflow/at-larger-size", severity, [self.execution.place(term.op)], ops, 1, fields.copy
        )
