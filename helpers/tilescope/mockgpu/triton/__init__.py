"""Intercepts launches, compiles and autotuning on their way into Triton's runtime."""
