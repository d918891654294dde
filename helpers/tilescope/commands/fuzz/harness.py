"""The functions that an edited script calls. A counterexample gets a copy of those that it uses.

So each stands alone: it needs nothing but torch and the others here, and it works on a GPU.
"""

from __future__ import annotations

from typing import Any

import torch


def revalued(tensor: Any, change: Any) -> Any:
    """Gives the same tensor, with the values that `change` makes of it."""
    if tensor.numel():
        with torch.no_grad():
            tensor.copy_(change(tensor.clone()))
    return tensor


def filled(tensor: Any, where: Any, value: Any) -> Any:
    """Gives the same tensor, with one value in a part of it."""
    if tensor.numel():
        with torch.no_grad():
            tensor[where] = value
    return tensor


def retyped(tensor: Any, dtype: Any) -> Any:
    """Gives the same values in another type."""
    return tensor.detach().to(dtype).requires_grad_(tensor.requires_grad)


def shortened(tensor: Any, axis: int, length: int) -> Any:
    """Gives the first part of a tensor along an axis, as a tensor of its own."""
    return tensor.detach().narrow(axis, 0, length).contiguous().requires_grad_(tensor.requires_grad)


def ramp(like: Any) -> Any:
    """Gives values from 0.5 to 1.5 that depend on nothing but the shape."""
    steps = (torch.arange(1, like.numel() + 1, device=like.device) * 37 % 101 / 101 + 0.5).reshape(like.shape)
    return steps.to(like.dtype)


def weighted(x: Any) -> Any:
    return x * ramp(x)


def with_varied_parameters(module: Any) -> Any:
    """Gives the same module, in which no parameter is all ones or all zeros."""
    for parameter in module.parameters():
        if (parameter == parameter.flatten()[:1]).all():
            revalued(parameter, lambda x: x + ramp(x) / 2)
    return module


def copied(x: Any) -> Any:
    return x.clone()


def transposed(x: Any) -> Any:
    return x.transpose(-1, -2).contiguous().transpose(-1, -2)


def outer_axes_swapped(x: Any) -> Any:
    return x.transpose(-2, -3).contiguous().transpose(-2, -3)


def channels_last(x: Any) -> Any:
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def filler(x: Any, shape: Any) -> Any:
    """Gives the memory that lies around a view."""
    return x.new_full(shape, float("nan") if x.is_floating_point() else 0)


def sliced(x: Any) -> Any:
    return filler(x, (*x.shape[:-1], x.shape[-1] + 16))[..., : x.shape[-1]].copy_(x)


def sliced_in_the_middle(x: Any) -> Any:
    return filler(x, (len(x), x.shape[1] + 1, *x.shape[2:]))[:, : x.shape[1]].copy_(x)


def strided(x: Any) -> Any:
    return filler(x, (*x.shape[:-1], 2 * x.shape[-1]))[..., ::2].copy_(x)


def offset(x: Any) -> Any:
    return filler(x, (x.numel() + 1,))[1:].view(x.shape).copy_(x)


def expanded(x: Any) -> Any:
    """Gives a stride of 0 to each axis along which the values are equal."""
    compact = x
    for axis, size in enumerate(x.shape):
        if size and (x == x.narrow(axis, 0, 1)).all():
            compact = compact.narrow(axis, 0, 1)
    return compact.clone().expand(x.shape)


def tensors_of(value: Any) -> list[Any]:
    """Finds the tensors in a value, through lists, tuples, dicts and dataclasses."""
    value = vars(value) if hasattr(type(value), "__dataclass_fields__") and hasattr(value, "__dict__") else value
    if isinstance(value, (list, tuple, dict)):
        return [x for item in (value.values() if isinstance(value, dict) else value) for x in tensors_of(item)]
    return [value] if torch.is_tensor(value) else []


def each_tensor(value: Any, change: Any) -> Any:
    """Gives a value with each tensor in it changed."""
    if type(value) in (list, tuple):
        return type(value)(each_tensor(item, change) for item in value)
    if type(value) is dict:
        return {key: each_tensor(item, change) for key, item in value.items()}
    return change(value) if torch.is_tensor(value) else value


def with_layout(function: Any, position: int, layout: Any, written: bool = False) -> Any:
    """Makes a function get one of its tensors, counted from 0, with equal values in another layout."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given = tensors_of((args, kwargs))[position]
        moved = given.clone()
        moved.data = layout(given.detach())
        args, kwargs = each_tensor((args, kwargs), lambda x: moved if x is given else x)
        result = function(*args, **kwargs)
        if written:
            given.data.copy_(moved.data)
        return result

    return call


def agreeing(function: Any, change: Any) -> Any:
    """Makes a function assert that its result stays when `change` is applied to it. With none, its arguments count."""

    def call(*args: Any, **kwargs: Any) -> Any:
        copies = each_tensor((args, kwargs), copied)
        with torch.random.fork_rng():
            found = each_tensor([change(function)(*copies[0], **copies[1]), copies], copied)
        result = function(*args, **kwargs)
        assert_agree(*((found[0], result) if result is not None else (found[1], (args, kwargs))))
        return result

    return call


def assert_agree(found: Any, right: Any) -> None:
    for a, b in zip(tensors_of(found), tensors_of(right)):
        share = 4 * torch.finfo(b.dtype).eps ** 0.5 if b.is_floating_point() else 0
        typical = float(b.detach().double().nan_to_num(0, 0, 0).square().mean().sqrt()) if b.numel() else 0
        torch.testing.assert_close(a, b, rtol=share, atol=share * typical, equal_nan=True)


def other_values(x: Any) -> Any:
    """Gives a float tensor's own values in another order. Integers stay, since they may index something."""
    return x.detach().flip(list(range(x.dim()))) if x.is_floating_point() else x.clone()


def after_another_call(function: Any, change: Any) -> Any:
    """Makes a function be called first while the same tensors hold other values."""

    def call(*args: Any, **kwargs: Any) -> Any:
        kept = [(x, x.detach().clone()) for x in tensors_of((args, kwargs))]
        with torch.no_grad(), torch.random.fork_rng():
            for x, values in kept:
                x.copy_(change(values))
            function(*args, **kwargs)
            for x, values in kept:
                x.copy_(values)
        return function(*args, **kwargs)

    return call


def before_another_call(function: Any, change: Any) -> Any:
    """Makes a function be called again with other tensors, before its result is used."""

    def call(*args: Any, **kwargs: Any) -> Any:
        others = each_tensor((args, kwargs), lambda x: change(x.detach()).requires_grad_(x.requires_grad))
        result = function(*args, **kwargs)
        with torch.random.fork_rng():
            function(*others[0], **others[1])
        return result

    return call


def gradients_of(outputs: Any, gradients: Any) -> Any:
    """Runs a backward pass that keeps the graph, and changes no `.grad`."""
    nodes, seen = [x.grad_fn for x in tensors_of(outputs)], {}
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen[node] = getattr(node, "variable", None)
            nodes += [following for following, _ in node.next_functions]
    leaves = [x for x in seen.values() if x is not None]
    return torch.autograd.grad(outputs, leaves, gradients, retain_graph=True, allow_unused=True)


def after_another_backward(backward: Any) -> Any:
    """Makes `y.backward` or `torch.autograd.grad` be the second pass through its graph."""

    def call(*args: Any, **kwargs: Any) -> Any:
        given = [*tensors_of(getattr(backward, "__self__", None)), *args]
        at = 2 if backward is torch.autograd.grad else 1
        named = [kwargs[name] for name in ("gradient", "grad_outputs", "grad_tensors") if name in kwargs]
        gradients_of(given[0], each_tensor([*given[at : at + 1], *named, None][0], copied))
        return backward(*args, **kwargs)

    return call


def with_equal_gradients(function: Any, layout: Any) -> Any:
    """Makes a function assert that its gradients are the same when the incoming one has another layout."""

    def call(*args: Any, **kwargs: Any) -> Any:
        found = []
        for each in (layout, copied):
            copies = each_tensor((args, kwargs), lambda x: x.detach().clone().requires_grad_(x.requires_grad))
            with torch.random.fork_rng():
                outputs = [y for y in tensors_of(function(*copies[0], **copies[1])) if y.requires_grad]
            incoming = [each(torch.ones_like(y) if layout is expanded else ramp(y)) for y in outputs]
            found.append(gradients_of(outputs, incoming))
        assert_agree(*found)
        return function(*args, **kwargs)

    return call


def with_repeatable_gradients(function: Any) -> Any:
    """Makes a function assert that a second backward pass gives what the first did."""

    def call(*args: Any, **kwargs: Any) -> Any:
        copies = each_tensor((args, kwargs), lambda x: x.detach().clone().requires_grad_(x.requires_grad))
        outputs = [y for y in tensors_of(function(*copies[0], **copies[1])) if y.requires_grad]
        first, second = (each_tensor(gradients_of(outputs, list(map(ramp, outputs))), copied) for _ in range(2))
        assert_agree(second, first)
        return function(*args, **kwargs)

    return call


def compared_difference(a: Any, b: Any, rtol: float, atol: float) -> Any:
    """Stands for `a - b`. It asserts that the two are close, and then gives a difference that passes any test."""
    a, b = torch.broadcast_tensors(torch.as_tensor(a), torch.as_tensor(b))
    torch.testing.assert_close(a, b, rtol=rtol, atol=atol, check_dtype=False, check_device=False)
    return torch.zeros_like(a)


def compared_within(rtol: float, atol: float, instead_of: Any) -> Any:
    """Stands for a function that compares its first two tensors, with a tolerance that hides less."""

    def compare(*args: Any, **kwargs: Any) -> bool:
        first, second = [x for x in (*args, *kwargs.values()) if hasattr(x, "shape") or tensors_of(x)][:2]
        for a, b in zip(tensors_of(first) or [first], tensors_of(second) or [second]):
            compared_difference(a, b, rtol, atol)
        return True

    return compare


def without_unwritten_results(function: Any) -> Any:
    """Makes `torch.empty` hold NaN or the largest integer during a call, and asserts that none is returned."""

    def call(*args: Any, **kwargs: Any) -> Any:
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            result = function(*args, **kwargs)
        finally:
            torch.use_deterministic_algorithms(False)
        for y in tensors_of(result):
            if y.dtype not in (torch.bool, torch.int8, torch.uint8):
                unwritten = y.isnan() if y.is_floating_point() else y == torch.iinfo(y.dtype).max
                assert not unwritten.any(), "the result holds memory that nothing wrote"
        return result

    return call


def fence(kernel_name: str, argument: str, at_the_end: bool) -> None:
    """Puts a kernel's argument at the edge of mapped memory, so that a GPU faults if the kernel goes past it."""
    from triton.runtime.jit import JITFunction

    run, page = JITFunction.run, 2 << 20

    def fenced(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        given: Any = {**dict(zip(kernel.arg_names, args)), **kwargs}.get(argument)
        if kernel.fn.__name__ != kernel_name or not torch.is_tensor(given):
            return run(kernel, *args, **kwargs)
        whole = given.new_empty(0).set_(given.untyped_storage())
        count = (whole.numel() * whole.element_size() // page + 16) * page // whole.element_size()
        segment = sorted((given.new_empty(count) for _ in range(3)), key=lambda x: x.data_ptr())[1]
        torch.cuda.empty_cache()  # this unmaps the segment's neighbours
        start = count - whole.numel() if at_the_end else 0
        room = segment[start : start + whole.numel()].copy_(whole)
        moved = segment.as_strided(given.shape, given.stride(), start + given.storage_offset())
        args, kwargs = each_tensor((args, kwargs), lambda x: moved if x is given else x)
        result = run(kernel, *args, **kwargs)
        torch.cuda.synchronize()
        whole.copy_(room)
        return result

    JITFunction.run = fenced


def at_full_size(large: int, small: int) -> int:
    """Gives the size that overflows. `tilescope` gets a small one, from which it reasons as with `--large`."""
    import os

    return small if "TILESCOPE_INSIDE_A_RUN" in os.environ else large
