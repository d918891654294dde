"""Gets the value of a kernel's variable, and finds where two executions diverge."""
