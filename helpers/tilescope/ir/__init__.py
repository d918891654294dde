"""Parses MLIR's generic text into ops, types and source locations, with one spelling for all Triton releases."""

from .mlir.model import Block, Location, Module, Op, Type, Var
from .mlir.parser import ParseError, parse

__all__ = ["Block", "Location", "Module", "Op", "ParseError", "Type", "Var", "parse"]
