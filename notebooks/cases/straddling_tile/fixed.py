"""Causal attention for the last chunk of a sequence. Its arguments are the length, the chunk and the tile."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def attend(q_ptr, k_ptr, v_ptr, out_ptr, length, scale, CHUNK: tl.constexpr, D: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(0)
    query, d = tl.arange(0, CHUNK)[:, None], tl.arange(0, D)[None, :]
    prefix = length - CHUNK
    q = tl.load(q_ptr + (head * CHUNK + query) * D + d)
    top = tl.full((CHUNK,), float("-inf"), tl.float32)
    total = tl.zeros((CHUNK,), tl.float32)
    acc = tl.zeros((CHUNK, D), tl.float32)
    for start in range(0, length, TILE):
        key = start + tl.arange(0, TILE)
        k = tl.load(k_ptr + (head * length + key[:, None]) * D + d)
        v = tl.load(v_ptr + (head * length + key[:, None]) * D + d)
        scores = tl.dot(q, tl.trans(k)) * scale
        if start + TILE > prefix:  # only a tile that ends within the prefix needs no mask
            scores = tl.where(key[None, :] <= prefix + query, scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, axis=1))
        weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(weights, axis=1)
        acc = acc * fade[:, None] + tl.dot(weights.to(v.dtype), v)
        top = new_top
    tl.store(out_ptr + (head * CHUNK + query) * D + d, acc / total[:, None])


def last_chunk(q, k, v, tile):
    (heads, chunk, width), out = q.shape, torch.empty_like(q)
    attend[(heads,)](q, k, v, out, k.shape[1], width**-0.5, CHUNK=chunk, D=width, TILE=tile)
    return out


def reference(q, k, v):
    chunk, length = q.shape[1], k.shape[1]
    visible = torch.ones(chunk, length, dtype=torch.bool, device=q.device).tril(length - chunk)
    scores = q.float() @ k.float().mT * q.shape[2] ** -0.5
    return scores.masked_fill(~visible, float("-inf")).softmax(-1) @ v.float()


if __name__ == "__main__":
    length, chunk, tile = map(int, sys.argv[1:] or (128, 32, 64))
    torch.manual_seed(0)
    q, k, v = (torch.randn(2, rows, 32).half().cuda() for rows in (chunk, length, length))
    torch.testing.assert_close(last_chunk(q, k, v, tile).float(), reference(q, k, v), atol=2e-3, rtol=0)
