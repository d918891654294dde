"""Records what a launch exercises in its source, through marks that are compiled into a copy of the kernel."""
