"""Takes each launch through the compiler, the machine and the checks, and merges what they found."""
