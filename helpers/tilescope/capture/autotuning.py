"""Catches Triton's autotuner, which would time every config."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Protocol

from triton.runtime.autotuner import Autotuner

from ..core.settings import Settings
from .patching import Patches


class Launcher(Protocol):
    settings: Settings
    may_skip: bool  # inside an autotuner that has other configs to try

    def undone(self, arguments: list[Any]) -> AbstractContextManager[None]:
        """Whatever launches do to memory in here is taken back."""


class ConfigSkipped(Exception):
    """An autotuner's config that the real autotuner would pass over."""


def intercept_tuning(patches: Patches, launcher: Launcher) -> None:
    def tune(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        return _Tuning(launcher, tuner, args, kwargs).run()

    def bench_config(tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
        return _Tuning(launcher, tuner, args, kwargs).bench(config)

    patches.set(Autotuner, "run", tune)
    patches.set(Autotuner, "_bench", bench_config)


class _Tuning:
    """One call of an autotuned kernel."""

    def __init__(self, launcher: Launcher, tuner: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.launcher, self.tuner, self.args, self.kwargs = launcher, tuner, args, kwargs

    def run(self) -> Any:
        """Runs the first config that fits. With all configs, the others are tried first, and memory is put back."""
        tuner = self.tuner
        tuner.nargs = dict(zip(tuner.arg_names, self.args))
        configs = list(tuner.prune_configs(self.kwargs)) if len(tuner.configs) > 1 else tuner.configs
        if self.launcher.settings.all_configs:
            for config in configs[1:]:
                self._attempt_and_undo(config)
        for config in configs:
            tuner.best_config = config
            try:
                return self._attempt(config, config is not configs[-1])
            except ConfigSkipped:
                continue
        raise RuntimeError("the autotuner has no config left after pruning")

    def bench(self, config: Any) -> list[float]:
        """For a subclass with a `run` of its own. All configs that fit tie, so it chooses the first."""
        tuner = self.tuner
        settled = getattr(tuner, "_tilescope_settled", None) is tuner.nargs  # each call has its own `nargs`
        if not settled or self.launcher.settings.all_configs:
            if not self._attempt_and_undo(config):
                return [float("inf")] * 3
            tuner._tilescope_settled = tuner.nargs
        return [1.0] * 3

    def _attempt(self, config: Any, may_skip: bool) -> Any:
        launcher = self.launcher
        launching = {"num_warps": config.num_warps, "num_stages": config.num_stages, **config.kwargs}  # Triton 2
        settings = {**self.kwargs, **(config.all_kwargs() if hasattr(config, "all_kwargs") else launching)}
        if config.pre_hook is not None:
            config.pre_hook({**self.tuner.nargs, **settings})
        outer, launcher.may_skip = launcher.may_skip, may_skip
        try:
            return self.tuner.fn.run(*self.args, **settings)
        finally:
            launcher.may_skip = outer

    def _attempt_and_undo(self, config: Any) -> bool:
        try:
            with self.launcher.undone([*self.args, *self.kwargs.values()]):
                self._attempt(config, True)
        except ConfigSkipped:
            return False
        return True
