"""The options of Field, Augment, Color and Jitter on the command line."""

from __future__ import annotations

import argparse
import ast
import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..._data.fields import Augment, Field, one_augment
from ..._data.ranges import Color, Jitter
from .output import UsageError

_SETTING = re.compile(r"(?:([^=]+):)?([\w.]+)=(.{1,4096})", re.DOTALL)
_FIGURE = re.compile(r"(?!None$)(?:[^\W\d]|[\w./-]*@)[\w.@/-]*")
_MOST_VIEWS = 16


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
        metavar="[VIEW:]OPTION=VALUE",
        help="an option of Augment, Jitter or Color for one view or all, as rotate=30, blur=0.5,1, "
        "color.hue=0.1 or 1:crop=96; may be repeated",
    )
    parser.add_argument(
        "--views",
        type=int,
        default=1,
        metavar="N",
        help=f"draws of each sample, at most {_MOST_VIEWS}; by default as many as --random names",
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


def _figures(text: str) -> str | list[str] | None:
    """Names of attributes and arrays, such as `@std` or `stats/mean`, which Python would not parse."""
    names = [each.strip() for each in text.removeprefix("[").removesuffix("]").split(",")]
    if not all(_FIGURE.fullmatch(name) and name not in ("nan", "inf") for name in names):
        return None
    return names if len(names) > 1 or text.startswith("[") else names[0]


def _names(options: Any) -> list[str]:
    names = (each.name for each in dataclasses.fields(options))
    return [name for name in names if name not in ("array", "vectors", "view")]


def _setting(word: str, flag: str, known: list[str]) -> tuple[str | None, str, Any]:
    match = _SETTING.fullmatch(word)
    if match is None or match[2] not in known:
        raise UsageError(f"{flag} takes OPTION=VALUE with one of {', '.join(known)}; got {word!r}")
    if match[2] in ("mean", "std") and (named := _figures(match[3])):
        return match[1], match[2], named
    try:
        return match[1], match[2], _value(ast.parse(match[3], mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise UsageError(f"{flag} {match[2]} needs a value as Python writes it, got {match[3]!r}") from None


def _make(kind: Any, flag: str, options: Mapping[str, Any]) -> Any:
    try:
        return kind(**options)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{flag}: {error}") from None


def _augment_of(given: dict[str, Any], preset: str | None) -> Augment:
    for option, kind, prefix in (("jitter", Jitter, ""), ("color", Color, "color.")):
        own = {name: given.pop(prefix + name) for name in _names(kind) if prefix + name in given}
        given[option] = _make(kind, "--random", own) if own else None
    return _make(Augment, "--random", {**vars(one_augment(preset)), **given})  # type: ignore[no-any-return]


def augments_from(words: Iterable[str], views: int, preset: str | None = None) -> list[Augment]:
    """One for each view. What a word says of one view goes before what another says of all."""
    known = [name for name in _names(Augment) if name not in ("jitter", "color")] + _names(Jitter)
    known += [f"color.{name}" for name in _names(Color)]
    settings = sorted((_setting(word, "--random", known) for word in words), key=lambda each: bool(each[0]))
    numbers = [str(view) for view in range(_MOST_VIEWS)]
    named = {view for view, _, _ in settings if view}
    if not 1 <= views <= _MOST_VIEWS or not named.issubset(numbers):
        raise UsageError(f"--views and --random take up to {_MOST_VIEWS} views, which are numbered from 0")
    return [
        _augment_of({option: value for target, option, value in settings if target in (None, view)}, preset)
        for view in numbers[: max([views, *(int(view) + 1 for view in named)])]
    ]


def rescales(fields: Iterable[str], augments: Iterable[Augment]) -> bool:
    """Whether they treat rows as whole pictures, whatever their size."""
    settings = (_setting(word, "--field", _names(Field)) for word in fields)
    return any(each.area or each.aspect for each in augments) or any(
        option == "resize" or (option == "crop" and isinstance(value, float)) for _, option, value in settings
    )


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
