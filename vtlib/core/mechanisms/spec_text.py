"""The text of a spec: links joined by `+`, each `NAME` or `file.py:Name`, with `(key=value)`."""

import ast
import difflib
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from vtlib.errors import InputError, one_of

Locate = Callable[[str], Path]
_NAME = re.compile(r"([\w-]+)\s*(?=[(+]|$)")
_FILE = re.compile(r"(.+?\.py)\s*:\s*(\w+)\s*", re.IGNORECASE)
_CLOSE = re.compile(r"\)\s*(?=\+|$)")
_WORDS = {"true": True, "false": False, "null": None, "inf": float("inf")}
_FORM = "Write NAME, NAME(key=value, ...) or file.py:Name(key=value, ...), and join them with +."


class Link(NamedTuple):
    file: Path | None
    name: str
    values: dict[str, Any]


def parse(spec: str, known: Collection[str], locate: Locate) -> list[Link]:
    """A spec's links. It runs nothing."""
    links, rest = [], spec.strip()
    while True:
        file, name, rest = _head(spec, rest, known, locate)
        values, rest = _values(spec, rest) if rest.startswith("(") else ({}, rest)
        links.append(Link(file, name, values))
        if not rest:
            return links
        if not rest.startswith("+"):
            raise InputError(f"Cannot read {rest!r} in the mechanism {spec!r}. {_FORM}")
        rest = rest[1:].lstrip()


def split_specs(text: str) -> list[str]:
    """Several specs that were typed as one text, cut at the commas outside brackets."""
    specs, depth = [""], 0
    for token in re.findall(r"\"[^\"]*\"|(?<!\w)'[^']*'|.", text, re.DOTALL):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            specs.append("")
        else:
            specs[-1] += token
    return [spec.strip() for spec in specs if spec.strip()]


def _head(
    spec: str, text: str, known: Collection[str], locate: Locate
) -> tuple[Path | None, str, str]:
    """The first link's file and name, and the text after them."""
    named, filed = _NAME.match(text), _FILE.match(text)
    # A path may hold + and brackets, so a file that exists comes first.
    if filed and os.path.isfile(path := os.path.expanduser(locate(filed[1]))):
        return Path(path), filed[2], text[filed.end() :]
    if named and (not filed or difflib.get_close_matches(named[1], known, cutoff=0.8)):
        return None, one_of("mechanism", named[1], known), text[named.end() :]
    if filed:
        raise InputError(f"The mechanism {spec!r} names a file that does not exist: {path}.")
    if re.search(r"\.py\b", text):
        raise InputError(f"Name the class or function in {spec!r}, as in mine.py:Mine(key=value).")
    raise InputError(f"Cannot read the mechanism {spec!r}. {_FORM}")


def _values(spec: str, text: str) -> tuple[dict[str, Any], str]:
    """What the brackets at the start of `text` hold, and the text after them."""
    for close in _CLOSE.finditer(text):
        try:
            call = ast.parse(f"f{text[: close.end()]}", mode="eval").body
        except (SyntaxError, ValueError):
            continue
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            break
        keys = [str(keyword.arg) for keyword in call.keywords if keyword.arg]
        if len(set(keys)) < len(call.args) + len(call.keywords):
            raise InputError(f"In {spec!r}, give each value once and by its key, as key=value.")
        values = [_literal(spec, keyword.value) for keyword in call.keywords]
        return dict(zip(keys, values, strict=True)), text[close.end() :]
    raise InputError(f"Cannot read the brackets in the mechanism {spec!r}. {_FORM}")


def _literal(spec: str, node: ast.expr) -> Any:
    if isinstance(node, ast.Name):  # A shell or YAML has often taken the quotes off a word.
        return _WORDS.get(node.id, node.id)
    if isinstance(node, ast.List):
        return [_literal(spec, item) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise InputError(
            f"In {spec!r}, {ast.unparse(node)} is not a plain value. Values are never run as code: "
            "write a number, a text, True, False, None, or a list of them."
        ) from None
