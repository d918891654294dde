"""Executes TTIR and TTGIR on the CPU, a batch of programs at a time. It emits events and knows no check."""
