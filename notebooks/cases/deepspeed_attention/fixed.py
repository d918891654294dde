"""Calls DeepSpeed's Triton attention layer on its own, and compares it with torch."""

import torch
from deepspeed.ops.transformer.inference.config import DeepSpeedInferenceConfig
from deepspeed.ops.transformer.inference.op_binding.workspace import WorkspaceOp
from deepspeed.ops.transformer.inference.triton.attention import TritonSelfAttention

TOKENS, WIDTH = 16, 32
config = DeepSpeedInferenceConfig(
    hidden_size=WIDTH, intermediate_size=WIDTH, heads=1, num_hidden_layers=1, use_triton=True, pre_layer_norm=False
)
layer = TritonSelfAttention(config)
torch.manual_seed(0)
for weight in layer.parameters():  # they come from torch.empty; a model would load its own
    weight.normal_(std=WIDTH**-0.5)

# Hidden size, heads, prompt length, batch, layers, model-parallel size, external cache, rank, most and fewest tokens
WorkspaceOp(config).allocate_workspace(WIDTH, 1, TOKENS, 1, 1, 1, False, 0, 1024, 1)

x = torch.randn(1, TOKENS, WIDTH, dtype=torch.float16, device="cuda")
output = layer(x, input_mask=None)[0]  # the layer returns a tuple

q, k, v = (x.float() @ layer.attn_qkvw.float() + layer.attn_qkvb.float()).chunk(3, -1)
right = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True) @ layer.attn_ow.float()
print(f"largest error: {(output - right).abs().max().item():.1e}")
