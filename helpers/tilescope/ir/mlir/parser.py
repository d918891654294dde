"""A parser for MLIR's generic form. Any text gives a module or a ParseError, in time linear in its length."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from ...util.errors import Unsupported
from .model import Block, Location, Module, Op, Type, Var
from .spelling import normalise, read_attribute, read_string, read_type

T = TypeVar("T")

# An unclosed string takes the rest of its line, so that no quote is scanned twice.
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"?|//.*|->|[%^#!@]?[\w$.]+(?:#\d+)?|\S')
_OPENERS, _CLOSERS = frozenset("([{<"), frozenset(")]}>")
_DEEPEST = 100
_UNKNOWN = Type("unknown")


class ParseError(Unsupported):
    pass


def parse(text: str) -> Module:
    parser = _Parser([token for token in _TOKEN.findall(text) if not token.startswith("//")])
    try:
        return parser.module()
    except ValueError as error:
        near = " ".join(parser.tokens[max(parser.at - 4, 0) : parser.at + 4])[:120]
        raise ParseError(f"cannot parse the IR: {error}, near `{near}`") from None


class _Parser:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = [*tokens, ""]
        self.at = 0
        self.aliases: dict[str, list[str]] = {}
        self.padded: set[str] = {"fp4Padded"}  # that word, and the layouts that have it
        self.resolved: dict[str, tuple[Location, ...]] = {}
        self.located: list[tuple[Op, list[str]]] = []
        self.names: dict[str, Var] = {}
        self.awaited: dict[str, Var] = {}  # used in one block before a later block defines them
        self.scopes: list[list[str]] = [[]]
        self.count = 0

    def peek(self) -> str:
        return self.tokens[self.at]

    def next(self, prefix: str = "") -> str:
        token = self.tokens[self.at]
        if not token:
            raise ValueError("the text ends early")
        if not token.startswith(prefix):
            raise ValueError(f"expected {prefix}")
        self.at += 1
        return token

    def accept(self, token: str) -> bool:
        found = self.tokens[self.at] == token
        self.at += found
        return found

    def listed(self, opener: str, item: Callable[[], T], closer: str) -> list[T]:
        self.next(opener)
        items: list[T] = []
        while not self.accept(closer):
            if items:
                self.next(",")
            items.append(item())
        return items

    def term(self) -> list[str]:
        """One token or one bracketed group; a name takes the `<...>` after it along."""
        start, depth = self.at, 0
        while True:
            token = self.next()
            depth += (token in _OPENERS) - (token in _CLOSERS)
            if depth < 0:
                raise ValueError(f"{token} closes nothing")
            if depth == 0 and (token in _CLOSERS or self.peek() != "<"):
                return self.tokens[start : self.at]

    def type(self) -> Type:
        tokens = self.term()
        return read_type("".join(tokens), nibbles=not self.padded.isdisjoint(tokens))

    def trailing_location(self) -> list[str]:
        return self.term() if self.accept("loc") else []

    def module(self) -> Module:
        roots = []
        while self.peek():
            if self.peek()[0] in "#!":
                name = self.next()
                self.next("=")
                self.aliases[name] = self.trailing_location() or self.term()
                if "fp4Padded" in self.aliases[name]:
                    self.padded.add(name)
            else:
                roots.append(self.op(None, {}))
        if len(roots) != 1 or not roots[0].regions or not roots[0].regions[0]:
            raise ValueError("expected exactly one module")
        if self.awaited:
            raise ValueError(f"{next(iter(self.awaited))} is never defined")
        for op, tokens in self.located:
            op.location = self.frames(tokens, 0)
        return Module(roots[0])

    def frames(self, tokens: list[str], depth: int) -> tuple[Location, ...]:
        """File positions in the order written, which for call sites is the callee first."""
        found: list[Location] = []
        for i, token in enumerate(tokens):
            if token in self.aliases and depth < _DEEPEST:
                if token not in self.resolved:
                    self.resolved[token] = ()
                    self.resolved[token] = self.frames(self.aliases[token], depth + 1)
                found += self.resolved[token]
            elif token[0] == '"' and tokens[i + 1 : i + 4 : 2] == [":", ":"]:
                found.append(Location(read_string(token), int(tokens[i + 2]), int("".join(tokens[i + 4 : i + 5]))))
        return tuple(found if len(found) <= 32 else found[:16] + found[-16:])

    def define(self, name: str, type: Type, op: Op | None) -> Var:
        var = self.names[name] = self.awaited.pop(name, Var(type))
        var.type, var.op = type, op
        self.scopes[-1].append(name)
        return var

    def use(self) -> Var:
        name = self.next("%").removesuffix("#0")
        return self.names.get(name) or self.awaited.setdefault(name, Var(_UNKNOWN))

    def op(self, parent: Op | None, labels: dict[str, Block]) -> Op:
        groups = []
        while self.peek().startswith("%"):
            groups.append((self.next(), int(self.next()) if self.accept(":") else 1))
            if not self.accept(","):
                self.next("=")
        self.count += 1
        op = Op(read_string(self.next('"')), parent=parent, number=self.count)
        op.operands = self.listed("(", self.use, ")")
        if self.peek() == "[":
            op.successors = self.listed("[", lambda: labels.setdefault(self.next("^"), Block()), "]")
        if self.accept("<"):
            op.attrs.update(self.listed("{", self.attribute, "}"))
            self.next(">")
        if self.peek() == "(":
            op.regions = self.listed("(", lambda: self.region(op), ")")
        if self.peek() == "{":
            op.attrs.update(self.listed("{", self.attribute, "}"))
        self.next(":")
        self.term()
        self.next("->")
        types = self.listed("(", self.type, ")") if self.peek() == "(" else [self.type()]
        if len(types) != sum(count for _, count in groups) or any(count < 1 for _, count in groups):
            raise ValueError(f"{op.name} has the wrong number of results")
        names = [f"{name}#{i}" if i else name for name, count in groups for i in range(count)]
        op.results = [self.define(name, type, op) for name, type in zip(names, types)]
        for var in op.operands:
            var.users.append(op)
        self.located.append((op, self.trailing_location()))
        normalise(op)
        return op

    def attribute(self) -> tuple[str, object]:
        name = ""
        while self.peek() not in ("=", ",", "}"):
            name += self.next().strip('"')
        if not self.accept("="):
            return name, True
        tokens: list[str] = []
        while self.peek() not in (",", "}"):
            tokens += self.term()
        return name, read_attribute("".join(tokens))

    def region(self, parent: Op) -> list[Block]:
        if len(self.scopes) > _DEEPEST:
            raise ValueError("regions are nested too deeply")
        self.next("{")
        self.scopes.append([])
        blocks: list[Block] = []
        labels: dict[str, Block] = {}
        while not self.accept("}"):
            if self.peek().startswith("^"):
                blocks.append(labels.setdefault(self.next(), Block()))
                if self.peek() == "(":
                    blocks[-1].args = self.listed("(", self.argument, ")")
                self.next(":")
                continue
            if not blocks:
                blocks.append(Block())
            blocks[-1].ops.append(self.op(parent, labels))
        for name in self.scopes.pop():
            self.names.pop(name, None)
        return blocks

    def argument(self) -> Var:
        name = self.next("%")
        self.next(":")
        var = self.define(name, self.type(), None)
        self.trailing_location()
        return var
