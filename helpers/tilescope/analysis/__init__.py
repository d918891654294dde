"""What several checks need: taint, shadow memory, conflicts, happens-before, and examples for findings."""
