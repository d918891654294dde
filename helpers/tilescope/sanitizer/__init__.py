"""What watches one execution of a kernel: shadow memory, race detection, and the examples that findings show."""
