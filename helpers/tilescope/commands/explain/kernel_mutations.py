"""Makes the mutants of a kernel. Each rule undoes one way in which kernels are written wrongly."""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import replace

from . import common_mutations, roles
from .constants import PROBE, Prior
from .mutants import Family, Mutant, Source, confusable
from .roles import REDUCTIONS, SCANS, UNKNOWN, Kind, Role, Scope, argument, called, kind, operands

_FAMILIES = {Role.DATA: Family.FORMULA, Role.MASK: Family.LOGIC, Role.OTHER: Family.LOGIC}
_LOWEST, _HIGHEST = 'float("-inf")', 'float("inf")'
_NEUTRAL = {"max": _LOWEST, "argmax": _LOWEST, "softmax": _LOWEST, "min": _HIGHEST, "argmin": _HIGHEST, "cumprod": "1"}
_SHAPING = frozenset({"arange", "zeros", "reshape", "static_assert", "static_print", "multiple_of", "max_contiguous"})
_CONSTANTS = {"0.6931471805599453": math.log(2), "1.4426950408889634": 1 / math.log(2)}


class KernelMutations:
    """Yields the mutants of one kernel or helper, given what its arguments are in one launch."""

    def __init__(
        self, source: Source, function: ast.FunctionDef, scope: dict[str, Kind], narrow: bool, given_nan: bool = False
    ) -> None:
        """`narrow` says that some tensor of the launch has a float type below float32."""
        self.source, self.function, self.given_nan = source, function, given_nan
        spelt = re.search(r"(?<![\w.])(\w+)\.(constexpr|program_id|arange)\b", source.code(function))
        self.tl = spelt[1] if spelt else "tl"  # what it calls the language: `gl` in Gluon
        self.narrow = narrow or bool(re.search(rf"{self.tl}\.(b?float16|float8)", source.code(function)))
        self.steps = list(roles.statements(function.body, scope))
        read = {node.id for node in ast.walk(function) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
        self.unused = {name for _, seen in self.steps for name in seen} - read  # a stride that nobody reads is a lead
        self.scaled: dict[Mutant, tuple[ast.expr, Scope]] = {}  # by probe
        guards = (
            argument(node, {}, 1, "mask")
            for node in ast.walk(function)
            if isinstance(node, ast.Call) and called(node) == "load"
        )
        self._guards = {source.code(guard): guard for guard in guards if guard}

    def __iter__(self) -> Iterator[Mutant]:
        mutants = [mutant for node, scope in self.steps for mutant in self._of_statement(node, scope)]
        return iter([*mutants, *common_mutations.repeated(mutants)])

    def rescaled(self, probe: Mutant, factor: float) -> Iterator[Mutant]:
        """Multiplies the probed value by `factor`, spelt with the kernel's own names where some match."""
        node, scope = self.scaled[probe]
        known = {name: each.value for name, each in scope.items() if type(each.value) in (int, float)} | _CONSTANTS
        fitted = f"{self.source.operand(node)} * {factor:.4g}"
        spellings = {fitted: Prior.PLAUSIBLE}
        for name, value in known.items():
            for sign, made in (("*", value), ("/", 1 / (value or math.inf))):
                if math.isclose(factor, made, rel_tol=0.01):
                    prior = Prior.RARE if "stride" in name.lower() else Prior.LIKELY  # a stride only equals the size
                    spellings[f"{self.source.operand(node)} {sign} {name}"] = prior
        if math.isclose(factor, -1, rel_tol=0.01):
            spellings = {f"-{self.source.operand(node)}": Prior.LIKELY}
        for text, prior in spellings.items():
            drawback = "the factor is fitted to the error" * (text == fitted)
            yield replace(self.source.swap(node, text, Family.FORMULA, prior), drawback=drawback)

    def _of_statement(self, node: ast.stmt, scope: Scope) -> Iterator[Mutant]:
        source = self.source
        nodes = [each for each in common_mutations.expressions(node) if not self._gives_a_shape(each)]
        for each in nodes:
            found = kind(each, scope)
            family = _FAMILIES.get(found.role, Family.INDEX)
            for text, prior in common_mutations.rewrites(source, each):
                if self._compiles(text, found, scope):
                    yield source.swap(each, text, family, prior)
            for text, prior in self._other_values(each, found, scope):
                yield source.swap(each, text, family, prior)
            if isinstance(each, ast.Call):
                yield from self._padding(each, scope)
                yield from self._precision(each, scope)
                yield from self._of_call(each, scope)
                yield from self._nans(each, scope) if self.given_nan else ()
            names_a_type = getattr(each, "attr", "") in ("float16", "bfloat16", "element_ty", "dtype")
            if names_a_type and not isinstance(source.parents[each], ast.Attribute | ast.Compare):
                yield source.swap(each, f"{self.tl}.float32", Family.PRECISION, Prior.LIKELY)
        sizes = [
            each for each in nodes if isinstance(each, ast.Name | ast.Subscript) and kind(each, scope).role == Role.SIZE
        ]
        for a, b in itertools.combinations(sizes, 2):
            if kind(a, scope).value != kind(b, scope).value:
                prior = Prior.RARE + confusable(source.code(a), source.code(b))
                yield common_mutations.exchanged(source, a, b, Family.INDEX, prior)
        yield from common_mutations.statement_mutants(source, node, Family.FORMULA)
        yield from self._order(node, scope)
        for value in self._results(node, scope):
            yield from self._terms(value, node, scope)

    def _gives_a_shape(self, node: ast.AST) -> bool:
        while isinstance(parent := self.source.parents[node], ast.expr | ast.keyword):
            if isinstance(parent, ast.Call) and called(parent) in _SHAPING and not isinstance(node, ast.keyword):
                return called(parent) not in ("multiple_of", "max_contiguous") and node is not parent.func
            if isinstance(parent, ast.Tuple | ast.List) and called(self.source.parents[parent]) == "full":
                return True
            node = parent
        return False

    def _compiles(self, text: str, old: Kind, scope: Scope) -> bool:
        new = kind(ast.parse(f"({text})", mode="eval").body, scope)
        if old.role == Role.POINTER or new.role == Role.POINTER:
            return old.role == new.role and new.shape == old.shape and not re.search(r"^\w+ - ", text)
        return (new.role == Role.DATA) == (old.role == Role.DATA) and (new.shape == old.shape or not old.shape)

    def _other_values(self, node: ast.expr, old: Kind, scope: Scope) -> Iterator[tuple[str, float]]:
        """Puts another variable in a variable's place, or adds a term to a whole number."""
        code, parent = self.source.code(node), self.source.parents[node]
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple) and old.shape:
            turned = ", ".join(map(ast.unparse, reversed(node.slice.elts)))
            if len(old.shape) == 2 and self._has_square_tiles(scope):
                yield f"{self.source.code(node.value)}[{turned}]", Prior.PLAUSIBLE
        if isinstance(node, ast.BinOp) and old.role in (Role.SIZE, Role.INDEX) and old.shape == ():
            wholes = (name for name, each in scope.items() if each.role in (Role.SIZE, Role.INDEX) and each.shape == ())
            yield from ((name, Prior.COMMON if name in self.unused else Prior.REMOTE) for name in wholes)
        if not isinstance(node, ast.Name) or old.role == Role.OTHER:
            return
        for name, other in scope.items():
            same_role = other.role == old.role or {other.role, old.role} == {Role.SIZE, Role.INDEX}
            differs = name != code and (other.value is UNKNOWN or other.value != old.value)
            if same_role and differs and (other.shape == old.shape or None in (other.shape, old.shape)):
                prior = Prior.RARE + confusable(code, name) + Prior.UNUSED_NAME * (name in self.unused)
                yield name, prior * Prior.FAR_FETCHED if old.role == Role.POINTER else prior
        sizes = [name for name, other in scope.items() if other.role == Role.SIZE and name != code]
        decides = isinstance(parent, ast.Compare) or called(parent).endswith("range")
        if old.role in (Role.SIZE, Role.INDEX):
            yield from ((f"{code} {sign} 1", Prior.PLAUSIBLE if decides else Prior.RARE) for sign in "+-")
            for name, sign in itertools.product(sizes, ("+", "-", "*", "//", "%") if old.role == Role.INDEX else "+-*"):
                prior = Prior.RARE if decides and sign in "+-" else Prior.REMOTE
                yield f"{code} {sign} {name}", Prior.COMMON if name in self.unused and sign in "+-*//" else prior
        alone = called(parent) == "load" and old.shape == () and math.prod(getattr(old.value, "shape", ())) > 1
        if old.role == Role.POINTER and (alone or isinstance(parent, ast.BinOp)):
            indices = [name for name, each in scope.items() if (each.role, each.shape) == (Role.INDEX, ())]
            yield from ((f"{code} + {index}", Prior.COMMON if alone else Prior.REMOTE) for index in indices)
            for index, size in itertools.product(indices, sizes):
                yield f"{code} + {index} * {size}", Prior.LIKELY if size in self.unused else Prior.REMOTE

    @staticmethod
    def _has_square_tiles(scope: Scope) -> bool:
        return any(each.shape and len(each.shape) == 2 and each.shape[0] == each.shape[1] for each in scope.values())

    def _masks(self, tile: Kind, scope: Scope) -> Iterator[str]:
        """Yields the masks that fit the tile: named ones, and those that the kernel's loads use."""
        texts = {name: each for name, each in scope.items() if each.role == Role.MASK}
        for text, guard in self._guards.items():
            if roles.names(guard) <= {*scope, self.tl}:
                for part in (each for each in ast.walk(guard) if isinstance(each, ast.Compare)):
                    texts[self.source.code(part)] = kind(part, scope)
                texts[text] = kind(guard, scope)
        for text, mask in texts.items():
            if mask.shape and mask.fits_into(tile):
                yield text
            if mask.shape and tile.shape and len(tile.shape) == 2:
                grouped = text if text.isidentifier() else f"({text})"
                if mask.shape == tile.shape[:1]:
                    yield f"{grouped}[:, None]"
                elif mask.shape == (tile.shape[1], 1):
                    yield f"{self.tl}.trans({text})"

    def _padding(self, call: ast.Call, scope: Scope) -> Iterator[Mutant]:
        source, name, given = self.source, called(call), operands(call, scope)
        if name == "load" and argument(call, scope, 1, "mask"):
            for fill in ("0", "1", _LOWEST, _HIGHEST):
                other = argument(call, scope, 2, "other")
                if other is None or kind(other, scope).value != {"0": 0, "1": 1}.get(fill):
                    prior = Prior.LIKELY if fill in ("0", _LOWEST) else Prior.PLAUSIBLE
                    yield (
                        source.swap(other, fill, Family.PADDING, prior)
                        if other
                        else source.with_keyword(call, "other", fill, Family.PADDING, prior)
                    )
        mixes = name in REDUCTIONS | SCANS and isinstance(call.func, ast.Attribute)
        for tile in given[: 2 if name == "dot" else mixes]:
            for mask in self._masks(kind(tile, scope), scope):
                text = f"{self.tl}.where({mask}, {source.code(tile)}, {_NEUTRAL.get(name, '0')})"
                yield source.swap(tile, text, Family.PADDING, Prior.LIKELY if mixes else Prior.PLAUSIBLE)
        if name in ("load", "store") or name.startswith("atomic_"):
            guard = argument(call, scope, 1 if name == "load" else 2, "mask")
            for mask in self._masks(kind(given[0], scope), scope) if given else ():
                if guard is None:
                    yield source.with_keyword(call, "mask", mask, Family.PADDING, Prior.COMMON)
                elif mask not in source.code(guard):
                    yield source.swap(guard, f"{source.operand(guard)} & ({mask})", Family.PADDING, Prior.PLAUSIBLE)

    def _precision(self, call: ast.Call, scope: Scope) -> Iterator[Mutant]:
        source, name, given = self.source, called(call), operands(call, scope)

        def widened(node: ast.expr, prior: float) -> Mutant:
            return source.swap(node, f"{source.operand(node)}.to({self.tl}.float32)", Family.PRECISION, prior)

        if name == "dot" and len(given) > 1:
            old_spelling = any(keyword.arg == "allow_tf32" for keyword in call.keywords)
            setting = ("allow_tf32", "False") if old_spelling else ("input_precision", '"ieee"')
            yield source.with_keyword(call, *setting, Family.PRECISION, Prior.LIKELY)
        elif not self.narrow or not given:
            return
        elif name == "to" and len(given) > 1 and "float32" not in source.code(given[1]):
            yield source.swap(call, source.code(given[0]), Family.PRECISION, Prior.LIKELY)
        elif (
            name == "load"
            and kind(call, scope).role == Role.DATA
            and not isinstance(source.parents[call], ast.Attribute)
        ):
            yield widened(call, Prior.LIKELY)
        elif name in REDUCTIONS | SCANS and kind(given[0], scope).role == Role.DATA:
            yield widened(given[0], Prior.LIKELY)

    def _of_call(self, call: ast.Call, scope: Scope) -> Iterator[Mutant]:
        source, name, given = self.source, called(call), operands(call, scope)
        if name == "where" and len(given) == 3:
            yield from (source.swap(call, source.code(side), Family.LOGIC, Prior.PLAUSIBLE) for side in given[1:])
            yield common_mutations.exchanged(source, given[1], given[2], Family.LOGIC, Prior.RARE)
            for mask in self._masks(kind(call, scope), scope):
                if mask not in source.code(given[0]):
                    yield source.swap(
                        given[0], f"{source.operand(given[0])} & ({mask})", Family.PADDING, Prior.PLAUSIBLE
                    )
        if name in ("where", "full") and len(given) > 1 and kind(call, scope).role == Role.DATA:
            for fill in (
                node
                for node in given[1:3]
                if not any(
                    (isinstance(n, ast.Name) and n.id in scope) or isinstance(n, ast.Attribute) for n in ast.walk(node)
                )
            ):
                yield from (source.swap(fill, text, Family.PADDING, Prior.COMMON) for text in ("0.0", _LOWEST, "-1e30"))
        if name == "make_block_ptr":
            yield from self._starts(call, scope)
        if name == "zeros" and given and kind(call, scope).role == Role.DATA:
            yield source.swap(call, f'{source.code(call)} - float("inf")', Family.PADDING, Prior.PLAUSIBLE)
        if name == "store" and isinstance(call.func, ast.Attribute):
            yield source.swap(call.func, f"{source.code(call.func.value)}.atomic_add", Family.LOGIC, Prior.RARE)
        for tile in given[: 2 * (name == "dot")]:
            if (shape := kind(tile, scope).shape) and shape[0] == shape[-1]:
                yield source.swap(tile, f"{self.tl}.trans({source.code(tile)})", Family.FORMULA, Prior.PLAUSIBLE)

    def _starts(self, call: ast.Call, scope: Scope) -> Iterator[Mutant]:
        """Starts a block at a program's own tile, where it starts at 0 in all of them."""
        offsets, lengths = argument(call, scope, 3, "offsets"), argument(call, scope, 4, "block_shape")
        indices = [name for name, each in scope.items() if (each.role, each.shape) == (Role.INDEX, ())]
        for offset, length in zip(getattr(offsets, "elts", ()), getattr(lengths, "elts", ())):
            for index in indices if getattr(offset, "value", None) == 0 else ():
                text = f"{index} * {self.source.operand(length)}"
                usual = text in self.source.code(self.function)
                yield self.source.swap(offset, text, Family.INDEX, Prior.LIKELY if usual else Prior.RARE)

    def _nans(self, call: ast.Call, scope: Scope) -> Iterator[Mutant]:
        """Triton's maxima and minima skip a NaN, where torch's pass it on."""
        source, name, given, tl = self.source, called(call), operands(call, scope), self.tl
        if not given or kind(call, scope).role != Role.DATA or not isinstance(call.func, ast.Attribute):
            return
        if name in ("maximum", "minimum", "clamp"):
            yield source.with_keyword(call, "propagate_nan", f"{tl}.PropagateNan.ALL", Family.LOGIC, Prior.LIKELY)
        elif name in ("max", "min"):
            rest = [*map(source.code, given[1:]), *(f"{k.arg}={source.code(k.value)}" for k in call.keywords if k.arg)]
            tile = source.operand(given[0], ast.Compare)
            nans = f"{tl}.sum({', '.join([f'({tile} != {tile}).to({tl}.int32)', *rest])})"
            text = f'{tl}.where({nans} > 0, float("nan"), {source.code(call)})'
            mutant = source.swap(call, text, Family.LOGIC, Prior.LIKELY)
            yield replace(mutant, words=f"`{tl}.{name}` made to pass on a NaN, which it skips as it stands")

    def _results(self, node: ast.stmt, scope: Scope) -> list[ast.expr]:
        """Gives the values that a statement assigns, stores or returns."""
        value = getattr(node, "value", None)
        if isinstance(value, ast.Call) and (called(value) == "store" or called(value).startswith("atomic_")):
            value = argument(value, scope, 1, "value")
        elif isinstance(node, ast.Expr):
            return []
        values = value.elts if isinstance(value, ast.Tuple) else [value]
        return [each for each in values if each and (kind(each, scope).role == Role.DATA or isinstance(node, ast.Expr))]

    def _terms(self, value: ast.expr, node: ast.stmt, scope: Scope) -> Iterator[Mutant]:
        """Probes a result, and gives it a factor or a term that it may lack."""
        source, found, code = self.source, kind(value, scope), self.source.operand(value)
        if found.role != Role.DATA:
            yield source.swap(value, f"{code} + 1", Family.REACH, Prior.FIRST)
            return
        if called(value) in ("zeros", "zeros_like"):
            return
        probe = source.swap(value, f"{code} * {PROBE}", Family.REACH, Prior.FIRST)
        self.scaled[probe] = value, scope
        yield probe
        for name, other in scope.items():
            if other.role != Role.DATA:
                continue
            spellings = [name] * other.fits_into(found)
            spellings += [f"{name}[:, None]"] * bool(
                found.shape and len(found.shape) == 2 and other.shape == found.shape[:1]
            )
            for text in spellings:
                lead = Prior.LIKELY if name in self.unused else Prior.RARE
                for sign in "*/+-":
                    share = 1 if sign == "*" else Prior.FAR_FETCHED
                    yield source.swap(value, f"{code} {sign} {text}", Family.FORMULA, lead * share)
                if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
                    total = source.code(node.target)
                    yield source.swap(node, f"{total} = {total} * {text} + {code}", Family.FORMULA, lead)

    def _order(self, node: ast.stmt, scope: Scope) -> Iterator[Mutant]:
        """Drops a statement, makes it accumulate, or moves it."""
        source, parent, written = self.source, self.source.parents[node], roles.assigned(node)
        if not isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Return) or (
            isinstance(getattr(node, "value", None), ast.Constant) and isinstance(node, ast.Expr)
        ):
            return
        code, place = source.code(node), source.place(node)
        if written <= set(scope):
            yield common_mutations.without(source, node, Family.LOGIC, Prior.PLAUSIBLE)
            if (
                isinstance(node, ast.Assign)
                and isinstance(node.targets[0], ast.Name)
                and isinstance(parent, ast.For | ast.While)
            ):
                target, value = node.targets[0].id, source.code(node.value)
                for text in (f"{target} += {value}", f"{target} = {self.tl}.maximum({target}, {value})"):
                    yield source.swap(node, text, Family.FORMULA, Prior.PLAUSIBLE)
        siblings, read = source.siblings(node), roles.names(node)
        targets = [other for other in siblings if other is not node and _interferes(node, other, read, written)]
        for other in [*targets, *[parent] * isinstance(parent, ast.For | ast.If)]:
            assert isinstance(other, ast.stmt)
            for side in (
                ("before", "after") if other is parent else ["after" if other.lineno > node.lineno else "before"]
            ):
                if side == "after" or read - written <= {*dict(self.steps).get(other, ()), self.tl, "float"}:
                    moved = source.inserting(other, code) if side == "before" else source.appending(other, code)
                    gone = source.deleting(node)
                    if not gone.start <= moved.start < gone.stop:
                        words = (
                            f"this statement moved {side} line {other.lineno if side == 'before' else other.end_lineno}"
                        )
                        yield Mutant((gone, moved), place, Family.LOGIC, Prior.PLAUSIBLE, words)


def _interferes(node: ast.stmt, other: ast.stmt, read: set[str], written: set[str]) -> bool:
    """Says whether their order matters: one changes a variable that the other uses, and that existed before."""
    changed = roles.assigned(other)
    if other.lineno > node.lineno and changed & read:
        return True
    updates = isinstance(node, ast.AugAssign) or bool(written & roles.names(getattr(node, "value", None) or node))
    return (updates and bool(written & roles.names(other))) or (
        isinstance(other, ast.AugAssign) and bool(changed & read)
    )
