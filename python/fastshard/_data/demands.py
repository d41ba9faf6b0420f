"""What fields and rules ask of their arrays, and what they become once that has been met."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from .. import _native
from .._base import arguments as check
from .._files.meaning.readings import Supply
from .._files.meaning.request import Demand, Request, Use
from . import option_checks as checks
from .fields import AnyField, Field, Index, Info, Positions, Tensor, Vector, names_read
from .patches import Avoid, Focus, Patches, Size, Tiles

_T = TypeVar("_T")
Supplies = Mapping[Demand, Supply]


def changed(options: _T, **changes: Any) -> _T:
    """A copy, with values that need no checking."""
    copy = object.__new__(type(options))
    vars(copy).update(vars(options), **changes)
    return copy


def to_unpack(value: Any) -> bool | dict[str, bool]:
    if not isinstance(value, Mapping):
        return check.flag(value, "unpack, unless it is a dict by array,")
    return {name: check.flag(each, f"unpack[{name!r}]") for name, each in value.items()}


def _to_axis(value: Any, argument: str) -> int | str:
    return value if isinstance(value, str) else check.integer(value, argument, -32, 32)


def to_sample_axis(value: Any) -> int | str | dict[str, int | str] | None:
    if not isinstance(value, Mapping):
        return None if value is None else _to_axis(value, "sample_axis")
    return {
        checks.text(name, "Each key of sample_axis"): _to_axis(axis, f"sample_axis[{name!r}]")
        for name, axis in value.items()
    }


def figures_named(field: Field) -> list[Field]:
    """A field for each array that gives its mean or std."""
    names = (*checks.names_among(field.mean), *checks.names_among(field.std))
    return [Field(name, static=True, dtype="float64") for name in names]


def _figures_by_stored_channel(field: Field) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A list goes by the output's channels, which are the stored ones unless `channels` picks."""
    arrays = names_read(field)
    for given in (field.mean, field.std):
        names = checks.names_among(given)
        if isinstance(given, str):
            yield given, arrays
        elif field.channels is None and len(names) == len(arrays):
            yield from zip(names, zip(arrays))


def _use_of(field: Field) -> Use:
    numbers = tuple(value for value in field.nodata or () if not math.isnan(value))
    return Use(
        field.dtype,
        remaps=bool(field.remap),
        computes=bool(field.mean or field.std or field.log or field.jitter),
        blends=field.resample == "linear" or (field.resample is None and field.resize is not None),
        fills=field.fill_nan is not None,
        nodata=() if field.nodata == () else numbers or None,
        is_linear=field.resample == "linear",
    )


def _uses_of(field: Field) -> tuple[Use, Use, Use]:
    """As it is, under an augmentation that warps, and in statistics."""
    use = _use_of(field)
    may_blend = field.augment and field.resample is None
    return use, use._replace(blends=True) if may_blend else use, use._replace(counts=True)


def _as_field(field: Field | Positions) -> Field:
    return field if isinstance(field, Field) else Field(field.array, steps=field.steps, dtype="int64")


def _demand_of(rule: Focus | Avoid) -> Demand:
    numbers = tuple(value for value in rule.values if not math.isnan(value))
    matches = ("stored", "missing") if len(numbers) < len(rule.values) else ("stored",)
    return (rule.array or "",), Use(nodata=numbers or None, matches=matches)


def rules_of(patches: Tiles | Patches | None) -> list[Focus | Avoid]:
    return [rule for rule in (*patches.avoid, getattr(patches, "focus", None)) if rule] if patches else []


def _by_axis(size: Size) -> dict[Any, int]:
    if isinstance(size, dict):
        return size
    return dict(zip(range(-len(size), 0), size)) if isinstance(size, tuple) else dict.fromkeys("HW", size)


def _cuts(patches: Tiles | Patches | None) -> dict[str | int, tuple[int, int]]:
    sizes = _by_axis(patches.size) if patches else {}
    if not isinstance(patches, Tiles):
        return {axis: (size, 1) for axis, size in sizes.items()}
    if patches.places is not None:  # They lie where the user has put them.
        return dict.fromkeys(sizes, (1, 1))
    given = patches.stride
    strides = dict.fromkeys(sizes, given) if isinstance(given, int) else _by_axis(given) if given else {}
    return {axis: (size, strides.get(axis, size)) for axis, size in sizes.items()}


def request_of(fields: Sequence[AnyField] | None, patches: Tiles | Patches | None, **options: Any) -> Request:
    """Without fields, each of the source's arrays is to have a plain one."""
    stored = [
        _as_field(field)
        for field in fields or ()
        if isinstance(field, (Field, Positions)) and names_read(field)
    ]
    stored += [each for field in stored for each in figures_named(field)]
    demands = [(names_read(field), use) for field in stored for use in _uses_of(field)]
    demands += map(_demand_of, rules_of(patches))
    names = [name for names, use in demands for name in names if name or not use.matches]
    for by_array in (options["layout"], options["unpack"], options["sample_axis"]):
        names += (
            [name for name in by_array if name and isinstance(name, str)]
            if isinstance(by_array, Mapping)
            else []
        )
    return Request(
        names=None if fields is None else tuple(dict.fromkeys(names)),
        demands=tuple(dict.fromkeys(demands)),
        each_array=_uses_of(Field()),
        statics=frozenset(name for field in stored if field.static for name in names_read(field)),
        figures=tuple(dict.fromkeys(each for field in stored for each in _figures_by_stored_channel(field))),
        cuts=_cuts(patches),
        **options,
    )


def _supplied(field: Field, use: Use, supplies: Supplies) -> Field:
    if (supply := supplies.get((names_read(field), use))) is None:
        return field
    changes: dict[str, Any] = {"nodata": supply.nodata}
    changes["array"] = supply.keys if isinstance(field.array, tuple) else supply.keys[0]
    if supply.are_labels and field.resample is None and not (use.computes or field.vectors):
        changes["resample"] = "nearest"
    is_plain = use.dtype is None and not use.computes
    if (
        use.counts
        and supply.has_missing
        and not use.fills
        and (use.is_integer or (supply.are_wide and is_plain))
    ):
        changes["dtype"] = "float64"
    return changed(field, **changes)


def hides_missing(field: AnyField, supplies: Supplies) -> bool:
    """Whether it delivers as numbers what statistics must not count."""
    if not isinstance(field, Field):
        return False
    use, _, counts = _uses_of(field)
    return _supplied(field, use, supplies) != _supplied(field, counts, supplies)


class _Pair(NamedTuple):
    """The twin of VectorChannels, in cpp/fastshard/dataset/field.hpp."""

    y: int | str
    x: int | str
    kind: int
    y_up: bool = False
    pixels: bool = False


def _in_pairs(field: Field) -> Field:
    def pairs(each: Vector | Tensor) -> list[Any]:
        if isinstance(each, Tensor):
            return [_Pair(each.yy, each.xx, 1), _Pair(each.yx, each.xy, 2)]
        return [each] if each.z is None else [each, _Pair(each.z, each.z, 3, pixels=each.pixels)]

    return changed(field, vectors=[pair for each in field.vectors for pair in pairs(each)])


def native_field(field: AnyField, supplies: Supplies, *, counted: bool, widened: bool) -> _native.Field:
    """One that is `counted` gives NaN for all that is missing, and a `widened` one gives float64."""
    if isinstance(field, Index):
        return _native.Field.info("index")
    if isinstance(field, Info):
        return _native.Field.info(field.what, field.array or "", view=field.view)
    if isinstance(field, Positions) and field.after is None:
        return _native.Field.info("positions", field.array or "", field.steps)
    stored = _as_field(field)
    use, warped, counts = _uses_of(stored)
    plain = _supplied(stored, counts if counted else use, supplies)
    plain = changed(plain, dtype="float64") if widened else plain
    if isinstance(field, Positions) and field.after is not None:
        return _native.Field.positions(plain, field.after)
    blended = plain if counted else _supplied(stored, warped, supplies)
    return _native.Field(_in_pairs(plain), None if blended == plain else _in_pairs(blended))


def supplied_patches(patches: Tiles | Patches | None, supplies: Supplies) -> Tiles | Patches | None:
    def supplied(rule: Focus | Avoid) -> Focus | Avoid:
        supply = supplies[_demand_of(rule)]
        return changed(rule, array=supply.keys[0], values=(*rule.values, *(supply.nodata or ())))

    if patches is None:
        return None
    focus = {"focus": supplied(patches.focus)} if isinstance(patches, Patches) and patches.focus else {}
    return changed(patches, avoid=tuple(map(supplied, patches.avoid)), **focus)
