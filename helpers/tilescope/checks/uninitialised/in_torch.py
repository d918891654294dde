"""Follows unwritten and otherwise poisoned elements through the script's torch ops, between launches.

An op that only moves elements is repeated on their codes. A pointwise op spreads a code to the lanes that it
broadcasts to. Any other op is repeated on ones, with NaN in the doubtful places, to see which results they reach.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import torch

from ...machine.paging import expect_to_fill
from ...model.diagnostics import Diagnostic
from ...model.source import Place
from ...sanitizer.footprint import holes
from ...sanitizer.shadow.memory import UNKNOWN, UNWRITTEN, WRITTEN, Shadow, Shadows, Suspicion, contents_of
from ...util.callers import caller
from ...util.tensors import by_name, bytes_of, mapped, storage_of, tensors_in, unobserved
from . import loss_scaling
from .in_kernels import advice
from .in_results import kept_tensors

__tracebackhide__ = True  # for pytest
_POISON_BELOW = 1 << 26  # larger blocks come straight from the system, as zero pages that cost nothing until touched
_NAN, _ODD = 0xFF, 0xA5  # bytes that make a NaN of any float, and an unlikely integer
_SHAPE_ONLY = ("_like", "new_", "sym_", "is_", "_has_", "resize_", "set_", "_unsafe_view")
_OVERWRITES = frozenset({"fill_", "zero_", "copy_"})
_MOVES = frozenset({
    "clone", "_to_copy", "copy_", "fill_", "cat", "stack", "index", "index_select", "gather", "embedding", "flip",
    "roll", "repeat", "where", "masked_fill", "masked_fill_", "masked_select", "masked_scatter", "masked_scatter_",
    "index_put", "index_put_", "_index_put_impl_", "index_copy", "index_copy_", "index_fill", "index_fill_", "scatter",
    "scatter_", "slice_scatter", "select_scatter", "constant_pad_nd", "take",
})  # fmt: skip
_COPIES = frozenset({"clone", "_to_copy", "copy_", "cat", "stack"})
_LOOKS = frozenset({"_local_scalar_dense", "equal", "allclose"})
_STEERING = frozenset({"index", "indices", "mask", "condition", "target", "repeats"})


class TorchFlow:
    """Updates shadow memory at each torch op, and confirms the suspicions whose values the script looks at."""

    def __init__(self, shadows: Shadows, on_gpu: Container[Any], in_backward: Callable[[], bool]) -> None:
        self.shadows, self._on_gpu, self._in_backward = shadows, on_gpu, in_backward
        self.loss_scaling = loss_scaling.LossScaling(shadows)

    def allocated(self, tensor: torch.Tensor, on_gpu: bool) -> None:
        """Unwritten floats hold NaN, so that the script's own comparisons are as unlucky as they can be.

        Integers hold zero on the GPU, which does least harm as an index. On the host they hold a pattern that shows
        whether other code has written them.
        """
        with unobserved():
            storage = storage_of(tensor)
            if storage is None or not storage.nbytes() or tensor.is_quantized:
                return
            expect_to_fill(storage.data_ptr(), storage.nbytes())
            shadow, size = self.shadows.allocate(storage, tensor.element_size(), caller()), tensor.element_size()
            shadow.watched, shadow.poison = on_gpu, None if on_gpu else 0
            if storage.nbytes() < _POISON_BELOW:
                shadow.poison = _NAN if tensor.is_floating_point() else 0 if on_gpu else _ODD
                shadow.distinctive = size >= {_NAN: 2, _ODD: 4, 0: 32}[shadow.poison]
                ctypes.memset(storage.data_ptr(), shadow.poison, storage.nbytes())

    def address_taken(self, tensor: torch.Tensor) -> None:
        """On the host it is for other code, which may save the contents, as safetensors does, or write them."""
        with unobserved():
            if (storage := storage_of(tensor)) is None:
                return
            self.shadows.addresses.setdefault(storage, set()).add(tensor.data_ptr())
            if storage not in self._on_gpu and (shadow := self._shadow(tensor)) is not None and not shadow.poison:
                self.saved(tensor)
                self.shadows.forget(storage)

    def looked_at(self, tensor: torch.Tensor, shares_memory: bool) -> None:
        with unobserved():
            self.shadows.looks += 1
            self._reconcile([tensor])
            self._escape([tensor], "reading")
            if shares_memory and (shadow := self._shadow(tensor)) is not None and (shadow.watched or not shadow.poison):
                self.shadows.forget(storage_of(tensor))

    def saved(self, tensor: torch.Tensor) -> None:
        """A checkpoint may hold a workspace or a cache. So unwritten elements count only in a kernel's output."""
        with unobserved():
            self._reconcile([tensor])
            if (shadow := self._shadow(tensor)) is None or shadow.consumed:
                return
            if shadow.output is not None:
                self._escape([tensor], "saving")
            else:
                place = caller()
                self.shadows.confirm(self._codes(tensor).unique().tolist(), place and (place, "it is saved here"))

    @unobserved()
    def script_ended(self, variables: dict[str, Any]) -> None:
        """Reports the outputs that are left in these variables with unwritten elements, as `in_results` describes."""
        views: dict[Shadow, list[tuple[str, torch.Tensor]]] = {}
        for name, tensor in kept_tensors(variables) if self.shadows.by_storage else ():
            shadow = self._shadow(tensor)
            if shadow and (output := shadow.output) and output.handed_out and output.looks == self.shadows.looks:
                views.setdefault(shadow, []).append((name, tensor))
        for shadow, named in views.items():
            self._reconcile([tensor for _, tensor in named])
            holed = (bool((self._codes(tensor) == UNWRITTEN).any()) for _, tensor in named)
            if shadow.output is not None and not shadow.consumed and all(holed):  # else the script knows what to slice
                codes = self._suspected(named[0][1], f"the result {named[0][0]}", shadow.output.place)
                self.shadows.confirm([] if codes is None else codes.unique().tolist())

    def run(self, func: Any, args: Any, kwargs: dict[str, Any], storages: list[Any], call: Callable[[], Any]) -> Any:
        name = func._schema.name.partition("::")[2]
        self.shadows.looks += name in _LOOKS
        if name in loss_scaling.OPS:
            return self.loss_scaling.run(name, args, call)
        result = self._follow(func, name, args, kwargs, storages, call)
        if self._in_backward() and not func.is_view:
            self.shadows.gradients.update(filter(lambda s: s is not None, map(storage_of, tensors_in(result))))
        return result

    def _follow(
        self, func: Any, name: str, args: Any, kwargs: dict[str, Any], storages: list[Any], call: Callable[[], Any]
    ) -> Any:
        if not any(storage in self.shadows.by_storage for storage in storages) or func.is_view:
            return call()
        if any(name.startswith(part) or name.endswith(part) for part in _SHAPE_ONLY if part != "set_" or name == part):
            return call()
        if torch.Tag.inplace_view in func.tags:
            return call()
        parameters = func._schema.arguments
        given = by_name(func, args, kwargs)
        written = [p.name for p in parameters if p.alias_info and p.alias_info.is_write and p.name in given]
        random = torch.Tag.nondeterministic_seeded in func.tags
        replaced = [p for p in written if p != "self" or name in _OVERWRITES or random] if "foreach" not in name else []
        if name in ("_foreach_zero_", "_foreach_copy_"):
            replaced = ["self"]
        steering = list(tensors_in([given[p] for p in given if p in _STEERING]))
        self._reconcile(steering)
        unknown = self._escape(steering, f"indexing in {name}", selects=True)
        sources = list(tensors_in([value for p, value in given.items() if p not in _STEERING and p not in replaced]))
        moves = name in _MOVES and not given.get("accumulate") and "reduce" not in given and "out" not in given
        fading = set() if moves else self._fading(name, sources)
        whole = not moves or name in _COPIES  # a few rows of a huge table are not worth a look at all of it
        self._reconcile([source for source in sources if whole or storage_of(source) not in self._on_gpu])
        for shadow in () if name in _COPIES else filter(None, map(self._shadow, sources)):
            if shadow.output is not None:
                shadow.output.handed_out = False
        result = call()
        if func.namespace != "aten":  # it may write what it does not declare
            self._reconcile(sources)
        outputs = list(tensors_in([given[p] for p in written] if written else result))
        if unknown and outputs:
            for source in sources:
                self.shadows.was_read(self._shadow(source))
            for output in outputs:
                self._set(output, torch.tensor(UNKNOWN).expand(output.shape), None)
        elif moves:
            self._move(func, name, given, sources, outputs[0], in_place=bool(written))
        elif not outputs:
            self._escape(sources, "reading" if name == "_local_scalar_dense" else name)
        else:
            self._compute(func, name, given, sources, outputs, fading)
        return result

    @property
    def _dtype(self) -> torch.dtype:
        return torch.uint8 if self.shadows.dtype == np.uint8 else torch.int32

    def _shadow(self, tensor: torch.Tensor) -> Shadow | None:
        storage = storage_of(tensor)
        shadow = None if storage is None else self.shadows.shadow(storage)
        if shadow is not None and not shadow.watched:
            shadow.watched = storage in self._on_gpu
        return shadow

    def _reconcile(self, tensors: list[torch.Tensor]) -> None:
        """Looks for unwritten elements of these views that no longer hold the poison."""
        for tensor in tensors:
            if (shadow := self._shadow(tensor)) is None or shadow.poison is None or not tensor.numel():
                continue
            if (unwritten := self._planes(tensor, shadow)[0] == UNWRITTEN).any():
                size, storage = tensor.element_size(), storage_of(tensor)
                strides = [stride * size for stride in tensor.stride()]
                held = bytes_of(storage).as_strided(
                    (*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size
                )
                if (unwritten & (held != shadow.poison).any(-1)).any():
                    shadow.reconcile(contents_of(storage))

    def _planes(self, tensor: torch.Tensor, shadow: Shadow) -> list[torch.Tensor]:
        """Views of the codes, shaped like the tensor: one for each granule of an element."""
        shadow.refine(min(tensor.element_size(), 8))
        count, codes = tensor.element_size() // shadow.granule, torch.from_numpy(shadow.codes)
        strides = [stride * count for stride in tensor.stride()]
        return [codes.as_strided(tensor.shape, strides, tensor.storage_offset() * count + i) for i in range(count)]

    def _codes(self, tensor: torch.Tensor) -> torch.Tensor:
        shadow = self._shadow(tensor)
        if shadow is None or not tensor.numel():
            return torch.tensor(WRITTEN, dtype=self._dtype).expand(tensor.shape)
        self.shadows.was_read(shadow)
        codes, *others = self._planes(tensor, shadow)
        for plane in others:
            codes = torch.where(codes == WRITTEN, plane, codes)
        return codes

    def _set(self, tensor: torch.Tensor, codes: torch.Tensor | None, like: Shadow | None) -> None:
        """`codes=None` means written throughout."""
        storage = storage_of(tensor)
        clean = codes is None or bool((codes == WRITTEN).all())
        if storage is None or not tensor.numel() or (clean and self._shadow(tensor) is None):
            return
        if clean and tensor.numel() * tensor.element_size() == storage.nbytes() and 0 not in tensor.stride():
            self.shadows.forget(storage)
            return
        shadow = self.shadows.open(storage, tensor.element_size(), like)
        for plane in self._planes(tensor, shadow):
            plane.fill_(WRITTEN) if codes is None else plane.copy_(codes.clone())
        if not clean:
            self.shadows.unread.add(shadow)
            shadow.take_after(like or shadow)
        self.shadows.wrote(storage, shadow, tensor.numel() * tensor.element_size())

    def _move(
        self, func: Any, name: str, given: Any, sources: list[torch.Tensor], output: torch.Tensor, in_place: bool
    ) -> None:
        like = next(filter(None, map(self._shadow, reversed(sources))), None)
        if name in ("clone", "_to_copy", "copy_", "fill_"):
            self._set(output, self._codes(sources[0]) if sources else None, like)
            return
        stand_ins = {
            p: v if p in _STEERING else mapped(v, torch.Tensor, self._codes)
            for p, v in given.items()
            if not (in_place and p == "self")
        }
        if any(p.name == "value" for p in func._schema.arguments) and not isinstance(given.get("value"), torch.Tensor):
            stand_ins["value"] = WRITTEN
        if not in_place:
            self._set(output, _call(func, stand_ins), like)
            return
        storage = storage_of(output)  # a few rows of a huge tensor: touch only their codes
        shadow = self.shadows.open(storage, output.element_size(), like)
        for plane in self._planes(output, shadow):
            _call(func, {"self": plane, **{p: mapped(v, torch.Tensor, torch.clone) for p, v in stand_ins.items()}})
        if any(self._shadow(source) not in (None, shadow) for source in sources):
            shadow.take_after(like or shadow)
        if any(
            bool((codes > UNKNOWN).any()) for p, v in stand_ins.items() if p not in _STEERING for codes in tensors_in(v)
        ):
            self.shadows.unread.add(shadow)
        self.shadows.wrote(storage, shadow, max((t.numel() for t in sources[1:]), default=1) * output.element_size())

    def _compute(
        self,
        func: Any,
        name: str,
        given: Any,
        sources: list[torch.Tensor],
        outputs: list[torch.Tensor],
        fading: set[int],
    ) -> None:
        codes = {id(tensor): self._suspected(tensor, name) for tensor in sources}
        present = sorted(
            {code for array in codes.values() if array is not None for code in array.unique().tolist()} - {WRITTEN}
        )
        results: list[torch.Tensor | None] = [None] * len(outputs)
        for code in reversed(present):
            doubtful = {key: array.to(self._dtype) == code for key, array in codes.items() if array is not None}
            fades = code in fading
            for i, lanes in enumerate(_reached(func, given, doubtful, outputs)):
                if fades and outputs[i].is_floating_point():
                    lanes = lanes & ~outputs[i].double().isfinite()
                results[i] = torch.where(lanes, code, WRITTEN if results[i] is None else results[i]).to(self._dtype)
        inputs = list(filter(None, map(self._shadow, sources)))
        on_the_host = inputs[0] if inputs and not any(shadow.watched for shadow in inputs) else None
        for output, result in zip(outputs, results):
            self._set(output, result, on_the_host)
        if len(outputs) > 1 and "foreach" not in name:
            siblings = list(filter(None, map(self._shadow, outputs)))
            for shadow in siblings:
                shadow.siblings = siblings

    def _fading(self, name: str, sources: list[torch.Tensor]) -> set[int]:
        """The suspicions that are still NaN or infinite in this op's operands, and end where its result is finite."""
        suspicions, lasting, fading = self.shadows.suspicions, set(), set()
        for tensor in sources if suspicions else ():
            if self._shadow(tensor) is not None and bool((poisoned := (codes := self._codes(tensor)) > UNKNOWN).any()):
                fading.update(codes[poisoned].unique().tolist())
                finite = tensor.double().isfinite() if tensor.is_floating_point() else poisoned
                lasting.update(codes[poisoned & finite].unique().tolist())
        divides = name.startswith(("div", "reciprocal", "rsqrt"))
        return {c for c in fading - lasting if (s := suspicions.get(c)) and s.fades and not (divides and s.overflowed)}

    def _suspected(self, tensor: torch.Tensor, use: str, at: Place | None = None) -> torch.Tensor | None:
        """The tensor's codes, with a suspicion opened here for what is unwritten. None if all is well.

        What the host computes from its own unwritten memory counts as unwritten too, until it meets the GPU.
        """
        if (shadow := self._shadow(tensor)) is None:
            return None
        codes = self._codes(tensor)
        if bool((codes == WRITTEN).all()):
            return None
        unwritten = codes == UNWRITTEN
        if not shadow.watched or not bool(unwritten.any()):
            return codes
        place = at or caller() or shadow.allocated or ("", 0)

        def make() -> Suspicion:
            index = [int(i) for i in np.unravel_index(np.argmax(unwritten.numpy()), tensor.shape)]
            output = shadow.output
            kernel, store = shadow.writer or (output.kernel if output else "", None)
            left = f"that {kernel} left unwritten" if kernel else "that nobody wrote"
            action = use if at or use.startswith(("reading", "indexing", "saving")) else f"torch's {use}"
            others = [(shadow.allocated, "allocated here, without contents"), (store, "this store misses them")]
            others += [(output.place, f"launched here, with the grid {output.grid}")] if output else []
            places = [(place, ""), *((spot, remark) for spot, remark in others if spot)]
            message = f"{action} {'holds' if at else 'uses'} elements {left}"
            rule = "uninitialised/result" if at else "uninitialised/torch"
            diagnostic = Diagnostic(rule, "error", kernel, places, message, origin=shadow.allocated)
            diagnostic.advice, diagnostic.details = advice(shadow), {"index": index, "in_torch": True}
            diagnostic.example = f"element {index} of a tensor of shape {list(tensor.shape)}"
            diagnostic.picture = holes(unwritten.numpy())
            return Suspicion(diagnostic)

        code = self.shadows.suspect((place, shadow.allocated), make)
        self.shadows.count(code, int(unwritten.sum()))
        return torch.where(unwritten, code, codes.to(self._dtype))

    def _escape(self, tensors: list[torch.Tensor], use: str, selects: bool = False) -> bool:
        """These values leave torch or steer it, so whatever they depend on is a result now. Says if any is unknown.

        A mask that `selects` by a test of a NaN is how one is got rid of.
        """
        unknown, suspicions = False, self.shadows.suspicions
        for tensor in tensors:
            if (codes := self._suspected(tensor, use)) is not None:
                present, place = codes.unique().tolist(), caller()
                unknown |= UNKNOWN in present
                if selects and tensor.dtype == torch.bool:
                    present = [code for code in present if code in suspicions and not suspicions[code].fades]
                self.shadows.confirm(present, place and (place, "the script uses the result here"))
        return unknown


def _call(func: Any, named: dict[str, Any]) -> Any:
    positional = [p.name for p in func._schema.arguments if not p.kwarg_only and p.name in named]
    return func(*(named[name] for name in positional), **{k: v for k, v in named.items() if k not in positional})


def _reached(
    func: Any, given: Any, doubtful: dict[int, torch.Tensor], outputs: list[torch.Tensor]
) -> list[torch.Tensor]:
    """For each output, the elements that depend on the doubtful ones. When in doubt, all do."""
    if torch.Tag.pointwise in func.tags:
        return [torch.stack([lanes.expand(out.shape) for lanes in doubtful.values()]).any(0) for out in outputs]

    def probe(tensor: torch.Tensor) -> torch.Tensor:
        ones = torch.ones(tensor.shape, dtype=torch.float32)
        return ones.masked_fill_(doubtful[id(tensor)], torch.nan) if id(tensor) in doubtful else ones

    everything = [torch.ones(out.shape, dtype=torch.bool) for out in outputs]
    named = {p: v if p in _STEERING else mapped(v, torch.Tensor, probe) for p, v in given.items() if p != "dtype"}
    if func._schema.name in ("aten::argmax", "aten::argmin", "aten::any", "aten::all"):
        dims = named.get("dim")
        func, named = torch.ops.aten.amax.default, {**named, "dim": [] if dims is None else dims}
    try:
        probed = list(tensors_in(_call(func, named)))
    except (RuntimeError, TypeError):
        return everything
    if [out.shape for out in probed] != [out.shape for out in outputs] or "nan" in func._schema.name:
        return everything
    first = probed[0].isnan() if probed[0].is_floating_point() else everything[0]
    return [
        out.isnan() if out.is_floating_point() else first if out.shape == first.shape else whole
        for out, whole in zip(probed, everything)
    ]
