"""From a source's described arrays to the readings that the core is to make of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..formats.declared import Point
from . import categories, conversions, figures, ground, labels, models, orienting, placing, rows, turning
from .arrays import TurnedArray, TurnedFile
from .request import Demand, Request, Use
from .values import ArrayValues, Delivery, Packing


class FileReading(NamedTuple):
    """The twin of the one in cpp/fastshard/files/shard_set.hpp."""

    order: tuple[int, ...] = ()
    reversed: int = 0
    packing: Packing | None = None
    spacing: Point = ()


class Supply(NamedTuple):
    """How a demand is met."""

    keys: tuple[str, ...]  # What the core calls each array's reading.
    nodata: tuple[float, ...] | None  # The field's own, from now on. For a rule, further values.
    are_labels: bool = False  # They are delivered as floats, but were stored as integers.
    are_wide: bool = False  # They are stored in a type that float32 cannot hold.
    has_missing: bool = False


def _turn_of(file: TurnedFile, request: Request) -> FileReading:
    order = list(file.order)
    if file.row_axis is not None:
        order.insert(
            request.sample_axis % (len(order) + 1) if isinstance(request.sample_axis, int) else 0,
            file.row_axis,
        )
    spacing = ground.spacing_of(file.stored) if request.follows("grid") else ()
    reverses = file.reversed - sum(1 << axis for axis in placing.reversed_by_mapping(file, request))
    return FileReading(() if order == sorted(order) else tuple(order), reverses, None, spacing)


def _is_uneven(spacing: Point) -> bool:
    lengths = [each for each in spacing if each]
    return len(lengths) > 1 and max(lengths) > 1.001 * min(lengths)


class Readings:
    """Raises Conflict where the files allow several. `only` is the name of the source's only array."""

    def __init__(self, arrays: Sequence[TurnedArray], request: Request, only: str | None) -> None:
        self._request = request
        self._only = only
        # Sentences that say where this differs from taking each file as its usual reader does.
        self.corrections: dict[str, None] = {}
        filled = [array for array in arrays if array.files]
        agreed = {array.name: categories.make_agree(array, request) for array in filled}
        self.categories = {name: found for name, found in agreed.items() if found is not None}
        models.turn_as_unselected(filled, request)
        rows.match_rows_of_arrays(filled, request)
        for array in filled:
            turning.turn_to_first_file(array, request)
        if request.orient:
            orienting.orient(filled, request.orient)
        turning.turn_to_first_array(filled, request)
        if any(file.is_turned for array in filled for file in array.files):
            turning.follow_partners(filled, request)
        rows.check_sample_axis(filled, request)
        self.places = placing.find_places(filled, request)
        if request.follows("grid"):
            labels.refuse_other_orders(filled)
            figures.turn_to_their_arrays(filled, request)
            figures.refuse_other_channels(filled, request)
        for array in filled if request.needs_one_shape else ():
            turning.refuse_shapes_turned_apart(array)
        self._turns = {array.name: [_turn_of(file, request) for file in array.all_files] for array in arrays}
        for array in arrays:
            turns = set(self._turns[array.name])
            moved = not isinstance(request.sample_axis, str) and any(turn.order for turn in turns)
            self._note(array.name, "is turned", moved or any(file.is_turned for file in array.files))
            self._note(
                array.name, "is rotated by its spacing", any(_is_uneven(turn.spacing) for turn in turns)
            )
            self._note(
                array.name, "has the units of its first file", conversions.bring_to_first(array, request)
            )
        self._values = {array.name: ArrayValues(array, request.unpacks(array.name)) for array in arrays}
        self._keys: dict[str, dict[tuple[Packing | None, ...] | None, str]] = {
            name: {} for name in self._values
        }
        demands = request.demands
        if request.names is None:
            demands = (*(((name,), use) for name in self._values for use in request.each_array), *demands)
        self._as_labels = {self._named(name) for names, use in demands if use.is_integer for name in names}
        self.supplies = {demand: self._supply(demand) for demand in demands}
        for name, values in self._values.items():
            if not self._keys[name]:
                self._key(name, values.deliver(Use(), by_field=True))

    def for_the_core(self) -> dict[str, dict[str, list[FileReading]]]:
        """By array and key. Arrays that are read as they are stored are left out."""
        found = {}
        for name, keys in self._keys.items():
            turns, kinds = self._turns[name], self._values[name].kind_of_file
            if list(keys) == [None] and set(turns) == {FileReading()}:
                continue
            shared: dict[FileReading, FileReading] = {}
            found[name] = {
                key: [
                    shared.setdefault(reading, reading)
                    for turn, kind in zip(turns, kinds)
                    for reading in [turn._replace(packing=packings[kind]) if packings else turn]
                ]
                for packings, key in keys.items()
            }
        return found

    def _note(self, name: str, what: str, holds: bool) -> None:
        if holds:
            self.corrections[f"{name!r} {what}" if name else f"the array {what}"] = None

    def _named(self, name: str) -> str:
        return name or self._only or ""

    def _key(self, name: str, delivery: Delivery) -> str:
        keys = self._keys[name]
        packings = delivery.packings if any(delivery.packings or ()) else None
        return keys.setdefault(packings, f"{name}\0{len(keys)}" if keys else name)

    def _supply_rule(self, name: str, use: Use) -> Supply:
        """A rule matches stored values, but labels that were saved with a scale go by their numbers."""
        values = self._values[name]
        if not (values.is_packed and name in self._as_labels):
            delivery = values.deliver(
                use._replace(dtype="float64" if values.is_wide else None), by_field=False
            )
            changed = values.is_scaled or (
                values.has_missing != ("missing" in use.matches) and bool(values.all_missing())
            )
            self._note(name, "is matched by its stored and missing values", changed)
            return Supply((self._key(name, delivery),), ())
        self._note(name, "is matched by its labels", True)
        delivery = values.deliver(Use("int64", matches=("missing",)), by_field=False)
        return Supply(
            (self._key(name, delivery),), (math.nan,) if values.all_missing() & set(use.nodata or ()) else ()
        )

    def _supply(self, demand: Demand) -> Supply:
        given, use = demand
        names = list(map(self._named, given))
        known = {name: self._values[name] for name in names if name in self._values}
        if not known:
            return Supply(given, () if use.matches else use.nodata)
        if use.matches:
            return self._supply_rule(names[0], use)
        are_all_known = len(known) == len(set(names))
        # The field sees unpacked values, so stored ones are masked before it does.
        early = use.nodata if use.nodata and any(values.is_scaled for values in known.values()) else ()
        if len(names) == 1:
            known[names[0]].check_nodata(early)
        deliveries = {
            name: values.deliver(use, by_field=True, nodata=early) for name, values in known.items()
        }
        if len(names) > 1 and not (
            are_all_known and len({(d.packings, d.nodata) for d in deliveries.values()}) == 1
        ):
            deliveries = {
                name: values.deliver(use, by_field=False, nodata=early) for name, values in known.items()
            }
        added = [value for delivery in deliveries.values() for value in delivery.nodata]
        own = () if early and are_all_known else use.nodata or ()
        masks = bool(added) or any(p and p.missing for d in deliveries.values() for p in d.packings or ())
        for name, values in known.items() if not (use.counts or (use.blends and not use.computes)) else ():
            self._note_values(name, values, use, deliveries[name], bool(early))
        return Supply(
            tuple(
                self._key(name, deliveries[name]) if name in known else own_name
                for name, own_name in zip(names, given)
            ),
            tuple(dict.fromkeys([*own, *added])),
            are_all_known and all(values.has_bare_integers for values in known.values()),
            any(values.is_wide for values in known.values()),
            masks,
        )

    def _note_values(self, name: str, values: ArrayValues, use: Use, delivery: Delivery, early: bool) -> None:
        masks = bool(delivery.nodata) or any(each and each.missing for each in delivery.packings or ())
        self._note(
            name, "has NaN for its declared missing values", early or (masks and not values.has_missing)
        )
        self._note(name, "is rounded into integers", use.is_integer and values.is_packed)
        is_exact = values.is_packed and values.has_wide_integers and use.dtype is None and not use.computes
        self._note(name, "is unpacked into float64", is_exact)
        changed = values.is_mixed or (values.has_missing and not use.computes)
        self._note(name, "keeps its integers", changed and values.has_bare_integers)
