"""Moves graphs between the GPU and the host.

A CPU build of torch cannot differentiate even a fake CUDA tensor. So a graph is traced as if all of it were on the
host, and is handed to Inductor as if all of it were on the GPU.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from ..torch.placement import CUDA

HOST = torch.device("cpu")


def on_the_host(target: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any] | None:
    """The same call with the host for the GPU, or None if it does not name the GPU."""
    if target == "cuda" or target is torch.Tensor.cuda:
        return "cpu" if target == "cuda" else torch.Tensor.cpu, args[:1], {}
    moves = target == "to" or target is torch.Tensor.to
    places = [i for i, value in enumerate(args) if (moves or isinstance(value, torch.device)) and _is_gpu(value)]
    named = _is_gpu(kwargs.get("device"))
    if not (places or named):
        return None
    args = tuple(HOST if i in places else value for i, value in enumerate(args))
    return target, args, {**kwargs, "device": HOST} if named else kwargs


def leaves_the_gpu(target: Any, args: Any, kwargs: Any) -> bool:
    devices = [value for value in (*args, kwargs.get("device")) if isinstance(value, str | torch.device)]
    return bool(target == "cpu" or (target == "to" and "cpu" in map(str, devices)))


def _is_gpu(value: Any) -> bool:
    return type(value) is int or (isinstance(value, str | torch.device) and str(value).startswith("cuda"))


def move_to_gpu(graph: GraphModule, inputs: list[Any]) -> list[Any]:
    """Changes the graph in place, and gives its fake inputs."""
    moved: dict[int, tuple[FakeTensor, FakeTensor]] = {}  # holds the original too, so that its id stays taken

    def move(tensor: FakeTensor) -> FakeTensor:
        if id(tensor) not in moved:
            with in_kernel_invocation_manager(tensor.fake_mode), torch.no_grad():
                bare = tensor.detach()
            moved[id(tensor)] = tensor, FakeTensor(tensor.fake_mode, bare, CUDA)
        return moved[id(tensor)][1]

    for module in graph.modules():
        if isinstance(module, GraphModule):
            for node in module.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs), lambda value: CUDA if isinstance(value, torch.device) else value
                )
                if "val" in node.meta:
                    node.meta["val"] = tree_map_only(FakeTensor, move, node.meta["val"])
            module.recompile()
    return list(tree_map_only(FakeTensor, move, inputs))


def lift_constants(graph: GraphModule) -> list[torch.Tensor]:
    """Makes the graph's own tensors its last inputs. They are real, so they cannot be said to be on the GPU."""
    constants: list[torch.Tensor] = []
    for node in graph.graph.find_nodes(op="get_attr"):
        if isinstance(value := getattr(graph, node.target, None), torch.Tensor):
            with graph.graph.inserting_before(next(each for each in graph.graph.nodes if each.op != "placeholder")):
                given = graph.graph.placeholder(f"constant_{len(constants)}")
            given.meta.update(node.meta)
            node.replace_all_uses_with(given)
            graph.graph.erase_node(node)
            constants.append(value)
    return constants
