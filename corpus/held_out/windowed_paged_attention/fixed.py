import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def decode(q_ptr, k_ptr, v_ptr, pages_ptr, length_ptr, o_ptr, scale, max_pages, WINDOW: tl.constexpr,
           H: tl.constexpr, D: tl.constexpr, PAGE: tl.constexpr, TILE: tl.constexpr):
    seq = tl.program_id(0)
    length = tl.load(length_ptr + seq)
    h = tl.arange(0, H)[:, None]
    d = tl.arange(0, D)[None, :]
    q = tl.load(q_ptr + (seq * H + h) * D + d)
    oldest = tl.maximum(length - WINDOW, 0)
    top = tl.full((H,), float("-inf"), tl.float32)
    mass = tl.zeros((H,), tl.float32)
    acc = tl.zeros((H, D), tl.float32)
    for start in range(oldest // TILE * TILE, length, TILE):
        t = start + tl.arange(0, TILE)
        page = tl.load(pages_ptr + seq * max_pages + t // PAGE, mask=t < length, other=0)
        slot = (page * PAGE + t % PAGE)[:, None]
        k = tl.load(k_ptr + slot * D + d, mask=t[:, None] < length, other=0.0)
        v = tl.load(v_ptr + slot * D + d, mask=t[:, None] < length, other=0.0)
        s = tl.dot(q, tl.trans(k)) * scale
        s = tl.where(((t >= oldest) & (t < length))[None, :], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - new_top[:, None])
        fade = tl.exp(top - new_top)
        mass = mass * fade + tl.sum(p, axis=1)
        v = tl.where(t[:, None] >= oldest, v, 0.0)
        acc = acc * fade[:, None] + tl.dot(p.to(v.dtype), v)
        top = new_top
    tl.store(o_ptr + (seq * H + h) * D + d, acc / mass[:, None])


def windowed_decode(q, k_cache, v_cache, pages, lengths, window):
    B, H, D = q.shape
    o = torch.empty_like(q)
    decode[(B,)](
        q, k_cache, v_cache, pages, lengths, o, D**-0.5, pages.shape[1],
        WINDOW=window, H=H, D=D, PAGE=k_cache.shape[1], TILE=32,
    )
    return o


def reference(q, k_cache, v_cache, pages, lengths, window):
    out = []
    for seq, length in enumerate(lengths.tolist()):
        k, v = (c[pages[seq].long()].flatten(0, 1)[:length][-window:].float() for c in (k_cache, v_cache))
        out.append((q[seq].float() @ k.T * q.shape[-1] ** -0.5).softmax(-1) @ v)
    return torch.stack(out).to(q.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    window, lengths = 40, torch.tensor([23, 75, 92, 61], dtype=torch.int32)
    q, k_cache, v_cache = torch.randn(4, 16, 32), torch.randn(49, 8, 32), torch.randn(49, 8, 32)
    pages = (torch.randperm(48) + 1).view(4, 12).int()
    k_cache[0] = v_cache[0] = float("nan")  # the null page holds anything
    for seq, length in enumerate(lengths.tolist()):
        pages[seq, : max(length - window, 0) // 8] = 0  # the allocator takes back what left the window
    args = [t.half().to(DEVICE) for t in (q, k_cache, v_cache)] + [pages.to(DEVICE), lengths.to(DEVICE), window]
    torch.testing.assert_close(windowed_decode(*args), reference(*args), rtol=1e-2, atol=1e-2)
