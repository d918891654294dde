"""Finds dependences that the compiler's software pipeliner broke."""
