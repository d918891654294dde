"""vLLM's unified attention, unchanged, against torch. docs/libraries.md says how to install it."""

import itertools

import pytest
import torch
from against_torch import TOLERANCE, fixed

theirs = pytest.importorskip("vllm.v1.attention.ops.triton_unified_attention")

HEADS, KV_HEADS, WIDTH, PAGE, PAGES, SEGMENTS = 6, 2, 80, 16, 24, 4
MIXED, DECODE = [(1, 70), (21, 21), (5, 43)], [(1, 70), (1, 3), (1, 48)]  # each request's new and total tokens


def attention(q, k, v, window, cap):
    k, v = (x.repeat_interleave(HEADS // KV_HEADS, 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * WIDTH**-0.5
    positions = torch.arange(len(k), device="cuda")
    age = positions[-len(q) :, None] - positions
    scores = cap * (scores / cap).tanh() if cap else scores
    weights = scores.masked_fill((age < 0) | (age >= (window or len(k))), -torch.inf).softmax(-1)
    return torch.einsum("hqk,khd->qhd", weights, v)


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def split_among_segments(tokens):
    shape = tokens, HEADS, SEGMENTS
    return {
        "seq_threshold_3D": 8,
        "num_par_softmax_segments": SEGMENTS,
        "softmax_segm_output": torch.empty(*shape, 128, device="cuda"),
        "softmax_segm_max": torch.empty(shape, device="cuda"),
        "softmax_segm_expsum": torch.empty(shape, device="cuda"),
    }


@pytest.mark.parametrize(("window", "cap"), [(0, 0), (20, 3.0)], ids=["plain", "window_and_cap"])
@pytest.mark.parametrize("requests", [MIXED, DECODE], ids=["mixed", "split_decode"])
def test_against_torch(requests, window, cap):
    new, total = zip(*requests)
    q = fixed(sum(new), HEADS, WIDTH).bfloat16()
    k, v = (fixed(PAGES, PAGE, KV_HEADS, WIDTH, seed=seed).bfloat16() for seed in (2, 3))
    table = fixed(PAGES).argsort().view(len(requests), -1).int()
    out = torch.empty_like(q)
    theirs.unified_attention(
        q,
        k,
        v,
        out,
        cu_seqlens_q=integers([0, *itertools.accumulate(new)]),
        max_seqlen_q=max(new),
        seqused_k=integers(total),
        max_seqlen_k=max(total),
        softmax_scale=WIDTH**-0.5,
        causal=True,
        window_size=(window - 1, 0) if window else (-1, -1),
        block_table=table,
        softcap=cap,
        q_descale=None,
        k_descale=None,
        v_descale=None,
        **(split_among_segments(len(q)) if requests is DECODE else {}),
    )
    for asked, actual, pages, length in zip(q.split(new), out.split(new), table, total):
        right = attention(asked.float(), *(x[pages].flatten(0, 1)[:length].float() for x in (k, v)), window, cap)
        tolerance = TOLERANCE[torch.bfloat16] * right.abs().max().item()
        torch.testing.assert_close(actual.float(), right, rtol=0, atol=tolerance)
