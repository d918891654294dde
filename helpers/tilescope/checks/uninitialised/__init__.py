"""uninitialised: bytes that nobody wrote, followed through kernels and torch ops."""
