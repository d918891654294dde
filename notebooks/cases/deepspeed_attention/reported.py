"""Calls DeepSpeed's Triton attention layer on its own. After DeepSpeed issue 3858, with its mistakes kept."""

import torch
from deepspeed.ops.transformer.inference.config import DeepSpeedInferenceConfig
from deepspeed.ops.transformer.inference.triton.attention import TritonSelfAttention

TOKENS, WIDTH = 16, 32
config = DeepSpeedInferenceConfig(
    hidden_size=5, intermediate_size=5, heads=1, num_hidden_layers=1, use_triton=True, pre_layer_norm=False
)
layer = TritonSelfAttention(config)
x = torch.randn(1, TOKENS, WIDTH, dtype=torch.float16, device="cuda")
output = layer(x, input_mask=None)
