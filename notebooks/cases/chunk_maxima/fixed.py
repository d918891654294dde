"""A document's score is the sum, over a query's tokens, of each token's best match."""

import torch
import triton
import triton.language as tl


@triton.jit
def score(sim_ptr, out_ptr, tokens, DOCS: tl.constexpr, WIDTH: tl.constexpr):
    doc, word = tl.arange(0, DOCS), tl.arange(0, WIDTH)
    total = tl.zeros((DOCS,), tl.float32)
    for token in range(tokens):
        sim = tl.load(sim_ptr + (token * DOCS + doc[:, None]) * WIDTH + word[None, :])
        total -= tl.min(-sim, axis=1)
    tl.store(out_ptr + doc, total)


if __name__ == "__main__":
    torch.manual_seed(0)
    sim, out = torch.randn(6, 8, 256).cuda(), torch.empty(8, device="cuda")
    score[(1,)](sim, out, 6, DOCS=8, WIDTH=256)
    torch.testing.assert_close(out, sim.amax(2).sum(0))
