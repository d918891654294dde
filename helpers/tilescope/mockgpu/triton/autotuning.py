"""Runs Triton's own autotuner, with its keys, pruning and hooks, and has configs checked instead of timed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from triton.runtime import autotuner
from triton.runtime.autotuner import Autotuner

from ...model.launch import tensor_of
from ...util.patching import Patches
from ...util.tensors import unobserved


@dataclass(eq=False)
class Candidate:
    """One config, in one call of an autotuned kernel."""

    settings: dict[str, Any]
    final: Callable[[], Any]  # what the tuner does once this config has won
    timed: Callable[[], Any] | None = None  # one of the runs that it times, if it does so on the caller's tensors

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items() if name != "num_ctas")


class ConfigChecker(Protocol):
    """What the session does with an autotuner's configs."""

    all_configs: bool

    def tuning(self) -> contextlib.AbstractContextManager[None]:
        """Surrounds a call of an autotuned kernel, up to the end of the winner's launch."""

    def is_due(self, tuner: Any, call: Hashable) -> bool:
        """Whether all configs are to be checked in this call. Ask it once for each call."""

    def choose(self, tuner: Any, candidates: Sequence[Candidate]) -> Candidate | None:
        """Gives the first config that fits. The others are checked, and what they write is taken back."""


def shape_of_call(values: Iterable[Any]) -> Hashable:
    """What decides the addresses that a kernel forms: sizes, strides, types and whole numbers."""
    with unobserved():
        return tuple(map(_shape_of, values))


def _shape_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_shape_of, value))
    if (tensor := tensor_of(value)) is not None:
        return tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr() % 16
    return value if isinstance(value, int | str) else type(value)


class _Cache(dict):
    """The tuner's choices, kept apart from those made on a real GPU or in another check."""

    def __init__(self) -> None:
        self.pruned: list[Any] = []  # the configs of the key that is being tuned
        self.winner: Any = None
        self.call: Hashable = None  # the shape of the call in which it won
        self.rivals: dict[Any, list[Any]] = {}  # for each key, the configs that might have won on a GPU
        self.on_hit: Callable[[list[Any]], Any] | None = None

    def __setitem__(self, key: Any, config: Any) -> None:
        super().__setitem__(key, config)
        self.rivals[key] = self.pruned if config is self.winner else []

    def __contains__(self, key: Any) -> bool:
        if (known := super().__contains__(key)) and self.on_hit is not None:
            self.on_hit(self.rivals[key])
        return known


def intercept_tuning(patches: Patches, trials: ConfigChecker) -> None:
    real_run, real_bench, real_prune = Autotuner.run, Autotuner._bench, Autotuner.prune_configs
    caches: dict[Any, _Cache] = {}
    originals = patches.enter_context(Patches())
    untried: dict[Any, list[Any]] = {}  # for a tuner that has pruned its configs, and not yet timed one

    def cache_of(tuner: Any) -> _Cache:
        if tuner not in caches:
            caches[tuner] = _Cache()
            originals.set(tuner, "cache", caches[tuner])
            originals.set(tuner, "cache_results", False)  # on disk, our choice would outlast the check
        return caches[tuner]

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        def check_again(configs: list[Any]) -> None:
            finals = [Candidate(_settings(each), _final(tuner, each, args, kwargs, reset=False)) for each in configs]
            trials.choose(tuner, finals)

        cache = cache_of(tuner)
        cache.on_hit = check_again if trials.is_due(tuner, shape_of_call([*args, *kwargs.values()])) else None
        try:
            with trials.tuning():
                return real_run(tuner, *args, **kwargs)
        finally:
            cache.on_hit = None  # it holds the call's tensors

    def prune_configs(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        untried[tuner] = list(real_prune(tuner, *args, **kwargs))
        return list(untried[tuner])

    def bench(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        def candidate(config: Any) -> Candidate:
            def timed() -> None:
                with Patches() as timing:
                    timing.set(tuner if hasattr(tuner, "do_bench") else autotuner, "do_bench", _once)
                    timing.set(tuner, "use_cuda_graph", False)
                    real_bench(tuner, *args, config=config, **kwargs)

            return Candidate(_settings(config), _final(tuner, config, args, kwargs, reset=True), timed)

        cache, call = cache_of(tuner), shape_of_call([*args, *kwargs.values()])
        if tuner in untried or config not in cache.pruned or call != cache.call:
            if config not in (configs := untried.pop(tuner, [])):  # a subclass may time configs of its own choice
                configs = [cache.winner, config] if cache.winner and call == cache.call else [config]
            cache.pruned, cache.call = configs, call
            candidates = [candidate(each) for each in cache.pruned]
            winner = trials.choose(tuner, candidates)
            cache.winner = winner and cache.pruned[candidates.index(winner)]
        return [1.0 if config is cache.winner else float("inf")] * 3

    patches.set(Autotuner, "run", run)
    patches.set(Autotuner, "prune_configs", prune_configs)
    patches.set(Autotuner, "_bench", bench)


def _once(function: Callable[[], Any], *args: Any, **kwargs: Any) -> None:
    function()


def _settings(config: Any) -> dict[str, Any]:
    if hasattr(config, "all_kwargs"):
        return dict(config.all_kwargs())
    return {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}  # Triton 2


def _final(tuner: Any, config: Any, args: Any, kwargs: dict[str, Any], reset: bool) -> Callable[[], Any]:
    def launch() -> Any:
        settings = {**kwargs, **_settings(config)}
        named = {**dict(zip(tuner.arg_names, args)), **settings}
        if reset:
            tuner.pre_hook(args if hasattr(tuner, "key_idx") else named, reset_only=True)  # by position until 3.1
        if config.pre_hook is not None:
            config.pre_hook(named)
        return tuner.fn.run(*args, **settings)

    return launch
