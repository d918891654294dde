"""Calls DeepSpeed's Triton kernels directly, which needs no workspace and no compiled extension.

The notebook imports this inside `tilescope.checking()`. On a GPU: python triton_paths.py errors|mask TOKENS WIDTH SEED.
"""

import contextlib
import functools
import importlib
import io
import json
import os
import sys
import tempfile

import numpy as np
import torch
import torch.nn.functional as F


@functools.cache
def deepspeed_module(name):
    os.environ["DS_ACCELERATOR"] = "cuda"
    os.environ["TRITON_CACHE_DIR"] = os.path.join(tempfile.gettempdir(), f"deepspeed-autotune-{os.getuid()}")
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):  # its import is chatty
        return importlib.import_module(f"deepspeed.ops.transformer.inference.triton.{name}")


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape)).half().cuda()


def attend(tokens, width, seed, flash, causal=True, mask=None):
    """One head of attention. Returns its errors against causal and against non-causal attention."""
    qkv = normal(seed, 1, tokens, 3 * width)
    attention = deepspeed_module("attention")._triton_attention
    output = attention(qkv, mask, None, None, width**-0.5, width, triangular=causal, use_triton_flash=flash)
    right = {"causal": True, "non-causal": False}
    right = {name: F.scaled_dot_product_attention(*qkv.double().chunk(3, -1), is_causal=c) for name, c in right.items()}
    return {name: (output - expected)[0].abs().tolist() for name, expected in right.items()}


def with_additive_mask(tokens, width, seed, mask_length=None):
    mask = torch.zeros(1, 1, 1, mask_length or tokens, dtype=torch.float16, device="cuda")
    return attend(tokens, width, seed, flash=True, causal=False, mask=mask)


def other_kernels(tokens, width, seed):
    """The largest error of each of the remaining Triton kernels, against torch."""
    x, y = normal(seed, 1, tokens, width), normal(seed + 1, 1, tokens, width)
    gain, bias, w = normal(seed + 2, width), normal(seed + 3, width), normal(seed + 4, width, width) / 8
    norms, wide = deepspeed_module("layer_norm"), (gain.double(), bias.double())
    pairs = {
        "gelu": (deepspeed_module("gelu").gelu(x), F.gelu(x.double())),
        "softmax": (deepspeed_module("softmax").softmax(x), x.double().softmax(-1)),
        "softmax with a mask": (deepspeed_module("softmax").softmax(x, y), (x.double() + y).softmax(-1)),
        "layer_norm": (norms.layer_norm(x, gain, bias, 1e-5), F.layer_norm(x.double(), (width,), *wide)),
        "layer_norm_residual": (
            norms.layer_norm_residual(x, bias, y, gain, bias, 1e-5),
            F.layer_norm(x.double() + y + bias, (width,), *wide),
        ),
        "residual_add_bias": (
            deepspeed_module("residual_add").residual_add_bias(x, y, x, bias, gain, 1, True, True, False),
            x.double() + y + gain,
        ),
        "matmul": (
            deepspeed_module("matmul_ext").matmul(x, w, bias=bias, use_triton=True),
            x.double() @ w.double() + bias,
        ),
    }
    return {name: (output - right).abs().max().item() for name, (output, right) in pairs.items()}


if __name__ == "__main__":
    sizes = [int(word) for word in sys.argv[2:]]
    if sys.argv[1] == "mask":
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # so that each tensor's true end is known to a sanitizer
        with_additive_mask(*sizes)
    else:
        print("RESULT", json.dumps({"flash": attend(*sizes, flash=True), "three kernels": attend(*sizes, flash=False)}))
