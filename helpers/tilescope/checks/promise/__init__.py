"""promise: the kernel breaks a rule that the compiler or the hardware relies on."""
