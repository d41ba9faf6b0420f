"""The options of Field, Augment and Jitter on the command line."""

from __future__ import annotations

import argparse
import ast
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..._data.fields import Augment, Field, to_augment
from ..._data.ranges import Jitter
from .output import UsageError

_SETTING = re.compile(r"(?:([^=]+):)?(\w+)=(.{1,4096})", re.DOTALL)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--field",
        action="append",
        default=[],
        metavar="[NAME:]OPTION=VALUE",
        help="an option of Field for one array or all, as image:log=db or clip=-30,5; may be repeated",
    )
    parser.add_argument(
        "--random",
        action="append",
        default=[],
        metavar="OPTION=VALUE",
        help="an option of Augment or Jitter, as rotate=30 or blur=0.5,1; may be repeated",
    )


def _value(node: ast.expr) -> Any:
    """A Python literal, in which a slice may stand, and a word needs no quotes."""
    if isinstance(node, ast.Name):
        return float(node.id) if node.id in ("nan", "inf") else node.id
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -_value(node.operand)
    if isinstance(node, (ast.Tuple, ast.List)):
        return [_value(item) for item in node.elts]
    if isinstance(node, ast.Dict):
        return {_value(key): _value(item) for key, item in zip(node.keys, node.values) if key}
    if isinstance(node, ast.Call) and _value(node.func) == "slice":
        return slice(*map(_value, node.args))
    return ast.literal_eval(node)


def _names(options: Any) -> list[str]:
    return [each.name for each in dataclasses.fields(options) if each.name not in ("array", "vectors")]


def _setting(word: str, flag: str, known: list[str]) -> tuple[str | None, str, Any]:
    match = _SETTING.fullmatch(word)
    if match is None or match[2] not in known:
        raise UsageError(f"{flag} takes OPTION=VALUE with one of {', '.join(known)}; got {word!r}")
    try:
        return match[1], match[2], _value(ast.parse(match[3], mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UsageError(f"{flag} {match[2]} needs a value as Python writes it, got {match[3]!r}") from None


def _make(kind: Any, flag: str, options: Mapping[str, Any]) -> Any:
    try:
        return kind(**options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{flag}: {error}") from None


def augment_from(words: Iterable[str], preset: str | None) -> Augment:
    known = [name for name in _names(Augment) if name != "jitter"] + _names(Jitter)
    given = dict(_setting(word, "--random", known)[1:] for word in words)
    jitter = {name: given.pop(name) for name in _names(Jitter) if name in given}
    given["jitter"] = _make(Jitter, "--random", jitter) if jitter else None
    return _make(Augment, "--random", {**vars(to_augment(preset)), **given})  # type: ignore[no-any-return]


def is_static(words: Iterable[str], array: str) -> bool:
    """Needed before the other options, since without it the arrays would not even open together."""
    settings = (_setting(word, "--field", _names(Field)) for word in words)
    said = [value for name, option, value in settings if option == "static" and name in (None, array)]
    return bool(said) and _make(Field, "--field", {"static": said[-1]}).static


def fields_from(words: Iterable[str], dtypes: Mapping[str | None, str], *, jitters: bool) -> list[Field]:
    """One for each array. Unless a word says otherwise, the first and those of floats take the jitter."""
    settings = [_setting(word, "--field", _names(Field)) for word in words]
    if unknown := {name for name, _, _ in settings if name is not None} - set(dtypes):
        raise UsageError(f"--field names {min(unknown)!r}, which is not among the arrays that are drawn")
    jitters = jitters and all(option != "jitter" for _, option, _ in settings)
    fields: list[Field] = []
    for name, dtype in dtypes.items():
        options = {"array": name, "jitter": jitters and (not fields or "float" in dtype)}
        options.update((option, value) for target, option, value in settings if target in (None, name))
        fields.append(_make(Field, "--field", options))
    return fields
