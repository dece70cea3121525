"""The text of a spec: links joined by `+`, each `NAME` or `file.py:Name`, with `(key=value)`."""

import ast
import difflib
import itertools
import keyword
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vtlib.errors import InputError, one_of

Locate = Callable[[str], Path]
MOST_SETTINGS = 10_000
_NAME = re.compile(r"([\w-]+)\s*(?=[(+]|$)")
_FILE = re.compile(r"(.+?\.py)\s*:\s*(\w+)\s*", re.IGNORECASE)
_CLOSE = re.compile(r"\)\s*(?=\+|$)")
_WORDS = {"true": True, "false": False, "null": None, "inf": float("inf")}
_FORM = "Write NAME, NAME(key=value, ...) or file.py:Name(key=value, ...), and join them with +."


class Link(NamedTuple):
    """One mechanism or attack, as a spec names it."""

    file: Path | None
    name: str
    values: dict[str, Any]

    def settings(self) -> list[dict[str, Any]]:
        """Every combination of its values, where a list is a sweep."""
        axes = []
        for key, value in self.values.items():
            if value == []:
                raise InputError(f"{self.name}'s {key} is an empty list. Give one or more values.")
            values = value if isinstance(value, list) else [value]
            axes.append([v for i, v in enumerate(values) if v not in values[:i]])
        rows = limited(itertools.product(*axes))
        return [dict(zip(self.values, row, strict=True)) for row in rows]


def limited(settings: Iterator[Any]) -> list[Any]:
    """The settings of a sweep, unless there are too many to be meant."""
    if len(found := list(itertools.islice(settings, MOST_SETTINGS + 1))) > MOST_SETTINGS:
        raise InputError(f"A spec sweeps over {MOST_SETTINGS:,} settings. Shorten its lists.")
    return found


def written(name: str, values: Mapping[str, Any]) -> str:
    """One link as text that `parse` reads back."""

    def literal(value: Any) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0")
        is_word = isinstance(value, str) and value.isalpha() and value.islower()
        return value if is_word and value not in {*_WORDS, *keyword.kwlist} else repr(value)

    pairs = [f"{key}={literal(value)}" for key, value in values.items() if value is not None]
    return f"{name}({', '.join(pairs)})" if pairs else name


def parse(spec: str, known: Collection[str], locate: Locate, what: str = "mechanism") -> list[Link]:
    """A spec's links. It runs nothing. `what` is the word for a link, in messages."""
    links, rest = [], spec.strip()
    while True:
        file, name, rest = _head(spec, rest, known, locate, what)
        values, rest = _values(spec, rest) if rest.startswith("(") else ({}, rest)
        links.append(Link(file, name, values))
        if not rest:
            return links
        if not rest.startswith("+"):
            raise InputError(f"Cannot read {rest!r} in the {what} {spec!r}. {_FORM}")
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
    spec: str, text: str, known: Collection[str], locate: Locate, what: str
) -> tuple[Path | None, str, str]:
    """The first link's file and name, and the text after them."""
    named, filed = _NAME.match(text), _FILE.match(text)
    # A path may hold + and brackets, so a file that exists comes first.
    if filed and os.path.isfile(path := os.path.expanduser(locate(filed[1]))):
        return Path(path), filed[2], text[filed.end() :]
    if named and (not filed or difflib.get_close_matches(named[1], known, cutoff=0.8)):
        return None, one_of(what, named[1], known), text[named.end() :]
    if filed:
        raise InputError(f"The {what} {spec!r} names a file that does not exist: {path}.")
    if re.search(r"\.py\b", text):
        raise InputError(f"Name the class or function in {spec!r}, as in mine.py:Mine(key=value).")
    raise InputError(f"Cannot read the {what} {spec!r}. {_FORM}")


def _values(spec: str, text: str) -> tuple[dict[str, Any], str]:
    """What the brackets at the start of `text` hold, and the text after them."""
    for close in _CLOSE.finditer(text):
        try:
            call = ast.parse(f"f{text[: close.end()]}", mode="eval").body
        except (SyntaxError, ValueError):
            continue
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            break
        keys = [str(pair.arg) for pair in call.keywords if pair.arg]
        if len(set(keys)) < len(call.args) + len(call.keywords):
            raise InputError(f"In {spec!r}, give each value once and by its key, as key=value.")
        values = [_literal(spec, pair.value) for pair in call.keywords]
        return dict(zip(keys, values, strict=True)), text[close.end() :]
    raise InputError(f"Cannot read the brackets in {spec!r}. {_FORM}")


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
