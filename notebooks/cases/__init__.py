"""Each folder holds one investigation's kernels and its GPU recordings."""

import numpy as np
import torch


def draw(seed, *shapes, dtype=torch.float32, uniform=False):
    """One random tensor for each shape. NumPy gives the same numbers on every CPU, which a recording's hash needs."""
    random = np.random.default_rng(seed)
    sample = random.random if uniform else random.standard_normal
    return [torch.from_numpy(sample(shape).astype(np.float32)).to(dtype) for shape in shapes]
