"""Has Inductor generate the GPU's code for each graph, forward and backward."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import device_interface
from torch._inductor import codecache, compile_fx, config, select_algorithm, utils
from torch._inductor.runtime.hints import DeviceProperties
from torch._subclasses import fake_tensor
from torch.fx import GraphModule
from torch.utils import _triton

from ...util.callers import caller
from ...util.patching import Patches
from ...util.tensors import storage_of, tensors_in
from ..torch.fake_tensors import lend_a_device_guard
from ..torch.placement import Placement
from . import sources
from .devices import lift_constants, move_to_gpu
from .graphs import WATCHERS, Graph
from .hooks import Hooks, in_brief
from .modes import modes_off

# Over the user's own options. These need a GPU to time or to run something, or keep the code from us.
_OPTIONS = {
    "compile_threads": 1,
    **dict.fromkeys(
        (
            "fx_graph_cache", "fx_graph_remote_cache", "cpp_wrapper", "triton.cudagraphs", "triton.multi_kernel",
            "triton.autotune_at_compile_time", "benchmark_fusion", "benchmark_epilogue_fusion", "shape_padding",
            "benchmark_combo_kernel", "freezing",
        ),
        False,
    ),
}  # fmt: skip


def generate(graph: GraphModule, inputs: list[Any], options: dict[str, Any], hooks: Hooks) -> Any:
    """Dynamo's backend."""
    known = config.get_config_copy()
    options = {**options, **{name: value for name, value in _OPTIONS.items() if name in known}}
    inner = functools.partial(_generate_one, hooks, caller())
    eager_backward = {"enable_autograd_cache": False, "force_non_lazy_backward_lowering": True}
    with _gpu_for_inductor(), torch._functorch.config.patch(eager_backward):
        return compile_fx.compile_fx(graph, inputs, inner_compile=inner, config_patches=options)


def _generate_one(hooks: Hooks, called_at: Any, graph: GraphModule, inputs: list[Any], **kwargs: Any) -> Any:
    with modes_off(), _gpu_for_inductor(), Patches() as patches:
        graph = GraphModule(graph, copy.deepcopy(graph.graph))  # AOTAutograd goes on reading its own
        mode = torch._guards.detect_fake_mode([node.meta.get("val") for node in graph.graph.nodes])
        constants = lift_constants(graph)
        fakes = [mode.from_tensor(x, static_shapes=True) if _is_real(x) else x for x in [*inputs, *constants]]
        fakes = move_to_gpu(graph, fakes)
        plain = GraphModule(graph, copy.deepcopy(graph.graph))
        made = Graph(plain, graph)
        lend_a_device_guard(patches)
        patches.set(codecache, "_reload_python_module", functools.partial(sources.load, made, called_at))
        try:
            compiled = compile_fx.compile_fx_inner(graph, fakes, **kwargs)
        except Exception as error:
            compiled = functools.partial(_run_plainly, hooks, in_brief(error), plain)

    def run(args: list[Any]) -> Any:
        given = [*args, *constants]
        args.clear()  # the callee frees each input when it is done with it
        for watch in WATCHERS:
            watch(made, given)
        with _all_on_gpu(hooks.placement, given):
            return compiled(given)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not isinstance(value, fake_tensor.FakeTensor)


def _run_plainly(hooks: Hooks, reason: str, graph: GraphModule, args: list[Any]) -> Any:
    hooks.not_generated(reason)
    return graph(*args)


@contextlib.contextmanager
def _all_on_gpu(placement: Placement, args: list[Any]) -> Iterator[None]:
    guests = [storage for storage in map(storage_of, tensors_in(args)) if storage not in placement.on_gpu]
    placement.on_gpu.update(guests)
    try:
        yield
    finally:
        placement.on_gpu.difference_update(guests)


@contextlib.contextmanager
def _gpu_for_inductor() -> Iterator[None]:
    """Inductor's own interface finds the GPU. The rest of torch must not, or it would try to use it."""
    cuda = device_interface.CudaInterface
    with Patches() as patches:
        patches.set(cuda, "is_available", staticmethod(lambda: True))
        for name in ("current_device", "device_count", "get_device_properties", "is_bf16_supported", "device"):
            patches.set(cuda, name, staticmethod(getattr(torch.cuda, name)))
        patches.set(torch.cuda, "is_available", lambda: False)
        patches.set(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
        patches.set(select_algorithm.AlgorithmSelectorCache, "__call__", _first_choice(_CHOOSE))
        _forget_the_gpu()
        patches.callback(_forget_the_gpu)
        yield


_CHOOSE = select_algorithm.AlgorithmSelectorCache.__call__


def _first_choice(choose: Callable[..., Any]) -> Callable[..., Any]:
    """Nothing can be timed. A Triton template goes before a library's kernel, since it is the one to check."""

    def first(cache: Any, name: str, choices: list[Any], *args: Any, **kwargs: Any) -> Any:
        templates = [choice for choice in choices if isinstance(choice, select_algorithm.TritonTemplateCaller)]
        return choose(cache, name, (templates or choices)[:1], *args, **kwargs)

    return first


def _forget_the_gpu() -> None:
    device_interface.caching_worker_device_properties.pop("cuda", None)
    codecache.PyCodeCache.cache_clear()
    for cached in (DeviceProperties.create, utils.is_big_gpu, _triton.has_triton, _triton.triton_backend):
        cached.cache_clear()
