"""Computes CUDA's fused attention ops with plain torch ops, since Inductor's code calls them by name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from ...util.errors import Unsupported
from ...util.tensors import by_name


def _scale(given: dict[str, Any]) -> float:
    return float(given["query"].shape[-1] ** -0.5 if given.get("scale") is None else given["scale"])


def _per_query_head(given: dict[str, Any], name: str) -> torch.Tensor:
    return given[name].float().repeat_interleave(given["query"].shape[1] // given[name].shape[1], 1)


def _weights(backend: str, given: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """The softmax of the scores, and the logarithm of each row's sum."""
    if given.get("dropout_p"):
        raise Unsupported(
            f"dropout in CUDA's {backend} attention op cannot be computed on the CPU", "attention-dropout"
        )
    scores = given["query"].float() @ _per_query_head(given, "key").mT * _scale(given)
    if given.get("attn_bias") is not None:
        scores = scores + given["attn_bias"]
    if given.get("is_causal"):  # flash attention aligns the diagonal with the last key, and the others with the first
        queries, keys = scores.shape[-2:]
        seen = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries if backend == "flash" else 0)
        scores = scores.masked_fill(~seen, -torch.inf)
    sums = scores.logsumexp(-1, keepdim=True)
    return (scores - sums).exp().masked_fill(sums == -torch.inf, 0), sums


def _laid_out(values: torch.Tensor, like: torch.Tensor, backend: str) -> torch.Tensor:
    if backend != "efficient" and values.shape == like.shape:
        return torch.empty_like(like).copy_(values)
    return values.to(like.dtype).transpose(1, 2).contiguous().transpose(1, 2)


def _forward(backend: str, func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    given = by_name(func, args, kwargs)
    query, (weights, sums) = given["query"], _weights(backend, given)
    out = _laid_out(weights @ _per_query_head(given, "value"), query, backend)
    seed, offset = torch.zeros((), dtype=torch.int64), torch.zeros((), dtype=torch.int64)
    if backend == "efficient":
        length = -(-query.shape[2] // 32) * 32 if given["compute_log_sumexp"] else 0
        return out, torch.nn.functional.pad(sums[..., 0], (0, length - query.shape[2]), value=torch.inf), seed, offset
    if backend == "flash":
        sums, seed = sums[..., 0], torch.zeros(2, dtype=torch.int64)
    return out, sums, None, None, query.shape[2], given["key"].shape[2], seed, offset, query.new_empty(0)


def _backward(backend: str, func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    given, gradient = by_name(func, args, kwargs), args[0].float()
    weights, _ = _weights(backend, given)
    of_weights = gradient @ _per_query_head(given, "value").mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True))
    gradients = {
        "query": of_scores @ _per_query_head(given, "key") * _scale(given),
        "key": of_scores.mT @ given["query"].float() * _scale(given),
        "value": weights.mT @ gradient,
    }
    results = [
        _laid_out(values.unflatten(1, (given[name].shape[1], -1)).sum(2), given[name], backend)
        for name, values in gradients.items()
    ]
    if backend != "efficient":
        return tuple(results)
    bias = given["attn_bias"] if given["grad_input_mask"][3] else None
    return *results, None if bias is None else of_scores.sum_to_size(bias.shape).to(bias.dtype)


ATTENTION: dict[str, Callable[..., Any]] = {
    f"_scaled_dot_product_{backend}_attention{suffix}": functools.partial(compute, backend)
    for backend in ("flash", "efficient", "cudnn")
    for suffix, compute in (("", _forward), ("_backward", _backward))
}
