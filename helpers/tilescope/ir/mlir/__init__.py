"""Parses Triton's MLIR dialects, and answers questions about their ops."""
