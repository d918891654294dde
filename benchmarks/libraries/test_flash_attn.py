"""flash-attn's rotary kernel, unchanged, forward and backward against torch. docs/libraries.md says how to get it."""

import sys
import types

import pytest
import torch
from against_torch import assert_agree, fixed

sys.modules.setdefault("flash_attn_2_cuda", types.ModuleType("unused"))  # the package imports its CUDA extension
theirs = pytest.importorskip("flash_attn.layers.rotary")

TOKENS, HEADS, WIDTH, TURNED = 19, 3, 64, 48


def tables(like):
    angles = fixed(40, TURNED // 2)
    return angles.cos().to(like.dtype), angles.sin().to(like.dtype)


def rotated(x, positions, interleaved):
    cos, sin = (table[positions][..., None, :] for table in tables(x))
    pairs, axis = ((-1, 2), -1) if interleaved else ((2, -1), -2)
    a, b = x[..., :TURNED].unflatten(-1, pairs).unbind(axis)
    return torch.cat([torch.stack([a * cos - b * sin, a * sin + b * cos], axis).flatten(-2), x[..., TURNED:]], -1)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


@pytest.mark.parametrize("interleaved", [False, True], ids=["halves", "interleaved"])
@pytest.mark.parametrize("layout", ["batch", "in_place", "packed"])
def test_against_torch(layout, interleaved):
    shape, positions = (2, TOKENS, HEADS, WIDTH), integers(range(TOKENS)) + 5
    options = {"seqlen_offsets": 5, "inplace": layout == "in_place"}
    if layout == "packed":
        shape, positions = shape[1:], integers([*range(2, 8), *range(9, 22)])
        options = {"seqlen_offsets": integers([2, 9]), "cu_seqlens": integers([0, 6, TOKENS]), "max_seqlen": 13}
    assert_agree(
        [shape],
        lambda x: theirs.apply_rotary_emb(x, *tables(x), interleaved=interleaved, **options),
        lambda x: rotated(x, positions, interleaved),
        torch.bfloat16,
    )
