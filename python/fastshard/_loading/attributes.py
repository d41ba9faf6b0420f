"""What reading, assigning and pickling a DataLoader's attributes does."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from torch.utils.data import IterableDataset

from .._data.fields import Augment
from .._frameworks import accelerate, lightning, ray
from .._frameworks.callers import callers
from .._frameworks.samplers import PlanSampler, find_plan, refuse_assignment
from .._sampling.cursor import Cursor
from . import pickling
from .options import DELIVERY_OPTIONS, LATER_OPTIONS, ORDER_OPTIONS, Delivery, worker_count
from .per_process import PerProcess

_LOADER = "fastshard._loading.loader"
_STATE_METHODS = ("state_dict", "load_state_dict")


class LoaderAttributes:
    """A mixin for DataLoader. An assignment takes effect at the next pass, or raises.

    A subclass that never calls our constructor, as torchdata's does not, is left to itself.
    """

    sampler: Any
    _index_sampler: Any
    _cursor: Cursor
    _per_process: PerProcess
    _delivery: Delivery
    _native: bool  # Whether the core serves the dataset.
    _threads: int | None
    _planned: Any = None  # Our own sampler or batch sampler, to tell if something has replaced it.
    _subclass_names: tuple[str, ...] = ()  # Attributes that are named like our arguments, and are not.

    @property
    def worker_init_fn(self) -> Any:
        # Every framework looks at this while it sets a loader up, which is all that the loader hears of it.
        if "_delivery" in vars(self):
            for cursor in (self._cursor, *self._cursors_within()):
                lightning.join_data_parallel_group(cursor.order)
            accelerate.check_rebuilding(self._cursor.order, self._delivery.map, self._delivery.transform)
            ray.refuse_rebuilding(
                augments=self._delivery.augment != Augment()
                or self._delivery.transform is not None
                or self._delivery.map is not None
                or self._cursor.order.collation is not None
            )
        return vars(self).get("worker_init_fn")

    @worker_init_fn.setter
    def worker_init_fn(self, function: Any) -> None:
        vars(self)["worker_init_fn"] = function

    def __setattr__(self, name: str, value: Any) -> None:
        if "_delivery" in vars(self) and name not in self._subclass_names:
            if name in ORDER_OPTIONS:
                old = vars(self).get(name)
                if bool(value) != bool(old) if name == "shuffle" else value != old:
                    raise refuse_assignment(name)
            if name == "transform" and self._keeps_own_transform():
                self._subclass_names += (name,)
            elif name in (*DELIVERY_OPTIONS, *LATER_OPTIONS):
                self._set_delivery(**{**vars(self._delivery), name: value})
            elif name == "num_workers":
                self._threads = worker_count(value)
            elif name == "generator" and value is not self._cursor.generator:
                self._cursor.use_generator(value)
        super().__setattr__(name, value)

    def _keeps_own_transform(self) -> bool:
        """Whether `transform` is being assigned by or for a subclass that applies it by itself."""
        if self._delivery.transform is not None or type(self).__module__ == "fastshard":
            return False
        iterates = type(self).__iter__.__module__ != _LOADER  # type: ignore[attr-defined]
        return iterates or any(frame.f_locals.get("self") is self for frame in callers("", "__init__"))

    def __getstate__(self) -> dict[str, Any]:
        if "_delivery" not in vars(self):
            return vars(self)
        self._follow_replaced_sampler()
        return pickling.store(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_cursor" not in state:
            vars(self).update(state)
            return
        attributes = pickling.restore(state)
        delivery = attributes.pop("_delivery")
        added = (name for name in ("batching", *LATER_OPTIONS) if not hasattr(self, name))
        vars(self).update(dict.fromkeys(added), **attributes)
        self._finish(**delivery)

    def _finish(self, **delivery: Any) -> None:
        """The last step in making a loader, or in unpickling one."""
        self._per_process = PerProcess()
        if self._cursor.order.own:
            self._planned = self._index_sampler
            # Fabric's and Ray's wrappers copy only the attributes, and Fabric saves whatever has these.
            for name in _STATE_METHODS:
                if getattr(type(self), name).__module__ == _LOADER:
                    vars(self)[name] = getattr(self._cursor, name)
        self._set_delivery(**delivery)

    def _set_delivery(self, **options: Any) -> None:
        iterable = isinstance(self._cursor.order.dataset, IterableDataset)
        self._delivery = Delivery.of(
            **options, dataset="native" if self._native else "iterable" if iterable else "other"
        )
        if self._cursor.order.has_budget:
            self._cursor.order.augment = self._delivery.augment
        if self._cursor.order.own and isinstance(self.sampler, PlanSampler):
            self.sampler.augment = self._delivery.augment
            self.sampler.workers = {"map": self._delivery.map, "worker_method": self._delivery.worker_method}

    def _cursors_within(self) -> list[Cursor]:
        """That of the loader from which a framework has rebuilt this one, if it has."""
        plan = None if self._cursor.order.own else find_plan(self._index_sampler)
        return [] if plan is None else [plan._cursor]

    def _follow_replaced_sampler(self) -> None:
        """Loaders that keep their workers, such as timm's, wrap the batch sampler behind torch's guard."""
        if self._cursor.order.own and self._index_sampler is not self._planned:
            order = replace(self._cursor.order, own=False, shuffle=False, block_size=None, tail="exact")
            self._cursor = Cursor(order, self._cursor.generator)
            for name in _STATE_METHODS:
                vars(self).pop(name, None)
