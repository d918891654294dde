"""Lets Dynamo trace on the mock GPU. Our modes are off while it traces, and on while anything runs."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
from torch._dynamo import trace_rules
from torch._dynamo.convert_frame import CatchErrorsWrapper
from torch._dynamo.exc import Unsupported
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.output_graph import SubgraphTracer
from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy
from torch._dynamo.variables import TensorVariable
from torch._subclasses.meta_utils import MetaTensorDescriber

from ...util.patching import Patches
from ...util.tensors import tensors_in
from ..torch.placement import CUDA
from .devices import leaves_the_gpu, on_the_host
from .hooks import Hooks, in_brief
from .modes import modes_off

_OURS = str(Path(__file__).parents[2]) + "/"
_OUR_DOING = re.compile(r"tilescope|torch\.cuda|torch\.accelerator")  # in the reason for a graph break


class Tracing:
    """Switches our modes and the tensors' devices as Dynamo starts and stops tracing."""

    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self.uses_gpu = False  # the frame that is being traced, so far

    def install(self, patches: Patches) -> None:
        convert = CatchErrorsWrapper.__call__

        @functools.cache
        def show_the_card() -> None:
            """Dynamo would fold this call, and refuse our answer as a constant. One that it does not know, it reads."""
            trace_rules.get_torch_obj_rule_map()
            card = torch.cuda.get_device_properties(0)
            patches.set(torch.cuda, "get_device_properties", lambda device=None: card)

        def convert_frame(wrapper: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
            if not frame.f_code.co_filename.startswith(_OURS):
                try:
                    show_the_card()
                    with modes_off(), self._as_on_the_gpu(), _graph_breaks() as breaks:
                        result = convert(wrapper, frame, *args, **kwargs)
                    if result.guarded_code is None and any(map(_OUR_DOING.search, breaks)):
                        self.hooks.not_generated(f"the pretended GPU made Dynamo give up on {frame.f_code.co_name}")
                    return result
                except Exception as error:
                    self.hooks.not_generated(in_brief(error))
            return ConvertFrameReturn(frame_exec_strategy=FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))

        def backend(wrapper: Any, graph: Any, inputs: Any, **kwargs: Any) -> Any:
            if not self.uses_gpu:
                return self._for_the_host(graph)
            from .generating import generate

            return generate(graph, inputs, wrapper.config, self.hooks)

        patches.set(CatchErrorsWrapper, "__call__", convert_frame)
        patches.set(torch._TorchCompileInductorWrapper, "__call__", backend)
        patches.set(GuardBuilder, "TORCH_FUNCTION_STATE", lambda builder, guard: None)  # it would find ours changed
        _forget()
        patches.callback(_forget)

    def _for_the_host(self, graph: Any) -> Any:
        def run(*args: Any) -> Any:
            results = graph(*args)
            if any(map(self.hooks.placement.holds, tensors_in((args, results)))):  # no guard can tell the two apart
                self.hooks.not_generated("it was traced with tensors on the host")
            return results

        return run

    @contextlib.contextmanager
    def _as_on_the_gpu(self) -> Iterator[None]:
        """The traced code is told of the GPU, and the graph is not."""
        describe, specialize = MetaTensorDescriber.describe_tensor, TensorVariable.specialize
        create = SubgraphTracer.create_node

        def describe_tensor(describer: Any, tensor: torch.Tensor, **kwargs: Any) -> Any:
            self.uses_gpu = self.uses_gpu or self.hooks.placement.holds(tensor)
            return describe(describer, tensor, **kwargs)

        def properties(value: torch.Tensor) -> dict[str, Any]:
            return {**specialize(value), "device": CUDA} if self.uses_gpu else specialize(value)

        def create_node(tracer: Any, op: str, target: Any, args: Any = (), kwargs: Any = None, *rest: Any) -> Any:
            if self.uses_gpu and op == "call_method" and leaves_the_gpu(target, args, kwargs or {}):
                raise Unsupported("tilescope breaks the graph at a copy to the host")
            if op.startswith("call_") and (moved := on_the_host(target, args, kwargs or {})):
                self.uses_gpu = True
                target, args, kwargs = moved
            return create(tracer, op, target, args, kwargs, *rest)

        with Patches() as patches:
            patches.set(self, "uses_gpu", False)
            patches.set(MetaTensorDescriber, "describe_tensor", describe_tensor)
            patches.set(TensorVariable, "specialize", staticmethod(properties))
            patches.set(SubgraphTracer, "create_node", create_node)
            patches.set(torch.accelerator, "is_available", lambda: False)  # or Dynamo would follow its streams
            patches.enter_context(torch._dynamo.config.patch(suppress_errors=False))  # or they would go unreported
            yield


@contextlib.contextmanager
def _graph_breaks() -> Iterator[list[str]]:
    """Their reasons. One inside a loop leaves the whole function uncompiled, and Dynamo does not say so."""
    reasons: list[str] = []
    initialise = Unsupported.__init__

    def note(error: Unsupported, *args: Any, **kwargs: Any) -> None:
        initialise(error, *args, **kwargs)
        reasons.append(str(args[0]) if args else "")

    with Patches() as patches:
        patches.set(Unsupported, "__init__", note)
        yield reasons


def _forget() -> None:
    """What was compiled for one GPU, pretended or real, must not run on another."""
    torch._dynamo.reset_code_caches()
