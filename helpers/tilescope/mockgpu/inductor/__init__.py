"""The kernels that `torch.compile` would generate. Most modules here import Dynamo, which takes seconds."""
