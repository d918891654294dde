"""miscompile: a pass of the compiler changes what a kernel stores."""
