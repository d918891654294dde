"""Orders autotune configs so that those which differ most come first, for when not all can be checked."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_OPTION_WEIGHT = 0.25  # a compiler option changes the lowering, but a kernel's own constant changes what it computes


def most_different_first(configs: Sequence[Mapping[str, Any]]) -> list[int]:
    """Positions in farthest-point order: after the first config, each is the one farthest from all before it."""
    distances = np.zeros((len(configs), len(configs)))
    for name in {name for config in configs for name in config}:
        values: list[Any] = [config.get(name) for config in configs]
        ordered = all(isinstance(value, int | float) for value in values)
        _, ranks = np.unique(values if ordered else list(map(repr, values)), return_inverse=True)
        gaps = np.abs(ranks[:, None] - ranks)
        gaps = (gaps > 0) * (1 + gaps / max(ranks.max(), 1) if ordered else 2)
        distances += gaps * (_OPTION_WEIGHT if name in _OPTIONS else 1)
    order, nearest = [], np.full(len(configs), np.inf)
    for _ in configs:
        order.append(chosen := int(nearest.argmax()))
        nearest = np.minimum(nearest, distances[chosen])
        nearest[chosen] = -1
    return order
