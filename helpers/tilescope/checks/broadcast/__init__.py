"""broadcast: a reduction's result is lined up with the wrong axis."""
