"""Finds passes of the compiler that change what a kernel stores."""
