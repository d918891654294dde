"""One step of flash-linear-attention's autotuned decoding, with values that are wider than a tile."""

import torch
from fla.ops.attn.decoding import attn_decoding_one_step

torch.manual_seed(0)
T, H, K, V = 20, 2, 16, 320
q = torch.randn(1, 1, H, K, device="cuda")
k, v = torch.randn(1, T, H, K, device="cuda"), torch.randn(1, T, H, V, device="cuda")
weights = (torch.einsum("bqhk,bthk->bhqt", q, k) * K**-0.5).softmax(-1)
expected = torch.einsum("bhqt,bthv->bqhv", weights, v)
out = attn_decoding_one_step(q, k, v, cu_seqlens=torch.tensor([0, T], device="cuda"))
torch.testing.assert_close(out, expected, atol=1e-4, rtol=1e-4)
