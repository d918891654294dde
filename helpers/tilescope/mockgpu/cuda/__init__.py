"""Answers `torch.cuda` as one GPU would: its properties, allocator, streams and random generators."""
