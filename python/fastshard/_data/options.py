"""Frozen sets of options, each declared in one line that gives its name, type, check and default."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .._base import arguments as check

_PICKLE_VERSION = 1
_T = TypeVar("_T")
_Class = TypeVar("_Class", bound=type["Options"])


def option(parse: Callable[[Any, str], _T], default: Any = None, *, positional: bool = False) -> _T:
    """`parse(value, name)` checks a given value and makes it plain. A default of None is not parsed."""
    return dataclasses.field(default=default, metadata={"parse": parse, "positional": positional})  # type: ignore[no-any-return]


class Options:
    """Subclasses are decorated with `declared`."""

    if TYPE_CHECKING:
        __signature__: ClassVar[inspect.Signature]
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        try:
            given = self.__signature__.bind(*arguments, **keywords).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}() {error}") from None
        for name, each in self.__dataclass_fields__.items():
            value = given.get(name, each.default)
            if value is not None or each.default is not None:
                value = each.metadata["parse"](value, f"{type(self).__name__}'s {name}")
            vars(self)[name] = value

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _PICKLE_VERSION, **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An option that is newer than the pickle has its default, from the class."""
        state = dict(state)
        check.pickle_version(state.pop("version", 0), _PICKLE_VERSION, type(self).__name__)
        vars(self).update(state)


def declared(cls: _Class) -> _Class:
    cls.__module__ = "fastshard"
    dataclasses.dataclass(frozen=True, init=False)(cls)
    kinds = {True: inspect.Parameter.POSITIONAL_OR_KEYWORD, False: inspect.Parameter.KEYWORD_ONLY}
    cls.__signature__ = inspect.Signature(
        [
            inspect.Parameter(each.name, kinds[each.metadata["positional"]], default=each.default)
            for each in dataclasses.fields(cls)
        ]
    )
    return cls
