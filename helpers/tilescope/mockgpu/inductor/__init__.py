"""Generates and runs the kernels of `torch.compile`. Most modules here import Dynamo, which takes seconds."""
