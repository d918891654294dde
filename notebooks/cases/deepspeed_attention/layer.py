"""Calls DeepSpeed's TritonSelfAttention on a GPU: python layer.py HIDDEN WORKSPACE TOKENS WIDTH SEED.

After DeepSpeed issue 3858, where HIDDEN is 5, WORKSPACE is no, and the input is 16 tokens of width 32.
"""

import json
import os
import sys
import traceback

import torch
import triton

hidden, workspace, tokens, width, seed = (int(word) if word.isdigit() else word for word in sys.argv[1:])
os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
launched, launch = [], triton.JITFunction.run


def counted(kernel, *args, **kwargs):
    launched.append(kernel.__name__)
    return launch(kernel, *args, **kwargs)


def call_layer():
    from deepspeed.ops.transformer.inference.config import DeepSpeedInferenceConfig
    from deepspeed.ops.transformer.inference.op_binding.workspace import WorkspaceOp
    from deepspeed.ops.transformer.inference.triton.attention import TritonSelfAttention

    config = DeepSpeedInferenceConfig(
        hidden, hidden, heads=1, num_hidden_layers=1, use_triton=True, pre_layer_norm=False
    )
    layer = TritonSelfAttention(config)
    for weight in layer.parameters():  # they come from torch.empty
        weight.normal_(std=width**-0.5)
    if workspace == "yes":
        WorkspaceOp(config).allocate_workspace(hidden, 1, tokens, 1, 1, 1, False, 0, 1024, 1)
    x = torch.randn(1, tokens, width, dtype=torch.float16, device="cuda")
    return layer, x, layer(x, input_mask=None)[0]  # the layer returns a tuple


def errors(layer, x, output):
    q, k, v = (x.double() @ layer.attn_qkvw.double() + layer.attn_qkvb.double()).chunk(3, -1)
    for name, causal in (("causal", True), ("non-causal", False)):
        context = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
        yield name, (output - context @ layer.attn_ow.double())[0].abs().tolist()


triton.JITFunction.run = counted
torch.manual_seed(seed)
try:
    result = {"errors": dict(errors(*call_layer()))}
except RuntimeError as error:
    frames = traceback.extract_tb(error.__traceback__)
    stack = [frame.filename.partition("deepspeed/ops/")[2] for frame in frames]
    result = {"message": str(error).splitlines()[0], "raised_in": [file for file in stack if file][-1]}
    print("RuntimeError:", result["message"])
print("RESULT", json.dumps({**result, "launched": launched}))
