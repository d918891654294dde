"""Triton's own autotuner runs, with its keys, pruning and hooks. Nothing is timed: the first config that fits wins."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from triton.runtime import autotuner
from triton.runtime.autotuner import Autotuner

from .patching import Patches


@dataclass(eq=False)
class Candidate:
    """One config, in one call of an autotuned kernel."""

    label: str
    final: Callable[[], Any]  # what the tuner does once this config has won
    timed: Callable[[], Any] | None  # one of the runs that it times; None if the key was tuned in an earlier call


class Trials(Protocol):
    all_configs: bool

    def fits(self, candidate: Candidate, winner: Candidate | None) -> bool:
        """Tries a config, and takes back what its launches wrote. With no `winner` yet, it wins if it fits."""

    def passed_over(self) -> None:
        """Hears once of each config that is not tried."""


@dataclass
class _Call:
    nargs: Any  # the tuner makes these anew in each call
    winner: Candidate | None = None
    fitting: list[Any] = field(default_factory=list)


class _Cache(dict):
    """The tuner's choices, kept apart from those made on a real GPU or in another check."""

    def __init__(self) -> None:
        self.call = _Call(None)
        self.rivals: dict[Any, list[Any]] = {}  # for each key, the configs that might have won on a GPU
        self.passed_over: set[int] = set()
        self.on_hit: Callable[[list[Any]], None] | None = None

    def __setitem__(self, key: Any, config: Any) -> None:
        super().__setitem__(key, config)
        self.rivals[key] = self.call.fitting if config in self.call.fitting else []

    def __contains__(self, key: Any) -> bool:
        if (known := super().__contains__(key)) and self.on_hit is not None:
            self.on_hit(self.rivals[key])
        return known


def intercept_tuning(patches: Patches, trials: Trials) -> None:
    real_run, real_bench = Autotuner.run, Autotuner._bench
    caches: dict[Any, _Cache] = {}
    originals = patches.enter_context(Patches())

    def cache_of(tuner: Any) -> _Cache:
        if tuner not in caches:
            caches[tuner] = _Cache()
            originals.set(tuner, "cache", caches[tuner])
            originals.set(tuner, "cache_results", False)  # on disk, our choice would outlast the check
        return caches[tuner]

    def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        def try_again(configs: list[Any]) -> None:
            winner = None
            for config in configs:
                candidate = Candidate(_label(config), _final(tuner, config, args, kwargs, reset=False), None)
                if trials.fits(candidate, winner):
                    winner = winner or candidate

        cache = cache_of(tuner)
        cache.on_hit = try_again if trials.all_configs else None
        try:
            return real_run(tuner, *args, **kwargs)
        finally:
            cache.on_hit, cache.call = None, _Call(None)  # both hold the call's tensors

    def bench(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        cache = cache_of(tuner)
        if cache.call.nargs is not tuner.nargs:
            cache.call = _Call(tuner.nargs)
        call = cache.call

        def timed() -> None:
            with Patches() as timing:
                timing.set(tuner if hasattr(tuner, "do_bench") else autotuner, "do_bench", _once)
                timing.set(tuner, "use_cuda_graph", False)
                real_bench(tuner, *args, config=config, **kwargs)

        if call.winner is not None and not trials.all_configs:
            if id(config) not in cache.passed_over:
                cache.passed_over.add(id(config))
                trials.passed_over()
            return [1.0] * 3
        candidate = Candidate(_label(config), _final(tuner, config, args, kwargs, reset=True), timed)
        if not trials.fits(candidate, call.winner):
            return [float("inf")] * 3
        call.winner = call.winner or candidate
        call.fitting.append(config)
        return [1.0] * 3

    patches.set(Autotuner, "run", run)
    patches.set(Autotuner, "_bench", bench)


def _once(function: Callable[[], Any], *args: Any, **kwargs: Any) -> None:
    function()


def _settings(config: Any) -> dict[str, Any]:
    if hasattr(config, "all_kwargs"):
        return dict(config.all_kwargs())
    return {**config.kwargs, "num_warps": config.num_warps, "num_stages": config.num_stages}  # Triton 2


def _label(config: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in _settings(config).items() if name != "num_ctas")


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
