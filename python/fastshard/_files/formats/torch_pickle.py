"""The pickle in a torch.save archive, read as data.

Its opcodes are followed over inert values. A name that it asks for is never imported or called: the few that
describe tensors and plain containers are known here, and any other is refused.
"""

from __future__ import annotations

import pickletools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .description import Refused, Shape

MAX_OPCODES = 10_000_000
MAX_DEPTH = 32
MAX_TENSORS = 100_000
_MAX_NAME = 1024
_REMEDY = "Load it with torch, and save its tensors alone, as in torch.save({'x': x}, path)"

_STORAGE_TYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_STORAGES = {"torch.storage.UntypedStorage": "uint8"} | {
    f"{module}.{name}Storage": dtype
    for name, dtype in _STORAGE_TYPES.items()
    for module in ("torch", "torch.cuda")
}
_DTYPES = {f"torch.{name}": name for name in (*_STORAGE_TYPES.values(), "uint16", "uint32", "uint64")}
_REBUILD_TENSOR = "torch._utils._rebuild_tensor"
_TENSORS = {_REBUILD_TENSOR: 4, f"{_REBUILD_TENSOR}_v2": 6, f"{_REBUILD_TENSOR}_v3": 7}  # Their arguments.
_PARAMETERS = ("torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state")
_WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"
_ORDERED_DICT = "collections.OrderedDict"
# Plain values, which pickle writes as calls.
_PLAIN = {
    "_codecs.encode",
    "torch.Size",
    "torch.device",
    "numpy.dtype",
    *(f"numpy.{core}.multiarray.scalar" for core in ("core", "_core")),
    *(f"{module}.{name}" for module in ("__builtin__", "builtins") for name in ("bytes", "complex")),
}
_KNOWN = {
    *_STORAGES,
    *_DTYPES,
    *_TENSORS,
    *_PARAMETERS,
    *_PLAIN,
    _WITH_ATTRIBUTES,
    _ORDERED_DICT,
    "torch.Tensor",
}
_REFUSALS = {
    "sparse": "a sparse tensor. Save tensor.to_dense()",
    "qtensor": "a quantised tensor. Save tensor.dequantize()",
    "float8": "floats of 8 bits. Save them as float16 or bfloat16",
    "numpy": "a NumPy array. Save torch.from_numpy(array)",
}

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "BINFLOAT", "NONE"),
    *("BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"),
    *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclass(frozen=True)
class Storage:
    key: str
    dtype: str
    count: int


@dataclass(frozen=True)
class Tensor:
    """Its offset and strides count elements."""

    storage: Storage
    dtype: str
    offset: int
    shape: Shape
    strides: Shape


@dataclass(frozen=True)
class _Name:
    text: str


class _Mapping:
    """Its keys and values in turn. They are not hashed, which for nested tuples could take for ever."""

    def __init__(self) -> None:
        self.items: list[Any] = []


class _Plain:
    """A value that holds no tensor."""


def _require(holds: bool) -> None:
    if not holds:
        raise Refused("its pickle is damaged. Copy the file again, or save it again")


def _are_counts(numbers: Any) -> bool:
    return type(numbers) is tuple and all(type(each) is int and 0 <= each < 2**63 for each in numbers)


def _name(module: Any, name: Any) -> _Name:
    _require(type(module) is str and type(name) is str)
    if (text := f"{module}.{name}") in _KNOWN:
        return _Name(text)
    is_theirs = module.partition(".")[0] in ("torch", "numpy")
    known = next((why for word, why in _REFUSALS.items() if is_theirs and word in text), "")
    raise Refused(f"it holds {known or f'a {text[:100]!r}, and only tensors are read. {_REMEDY}'}")


def _storage(identity: Any) -> Storage:
    _require(type(identity) is tuple and len(identity) == 5)
    word, kind, key, _, count = identity
    _require(word == "storage" and isinstance(kind, _Name) and kind.text in _STORAGES)
    _require(type(key) is str and _are_counts((count,)))
    return Storage(key, _STORAGES[kind.text], count)


def _tensor(arguments: tuple[Any, ...], usual: int) -> Tensor:
    _require(len(arguments) in (usual, usual + 1))
    storage, offset, shape, strides = arguments[:4]
    _require(isinstance(storage, Storage) and type(shape) is type(strides) is tuple)
    if len(shape) > MAX_DEPTH:
        raise Refused(f"a tensor has {len(shape)} axes, and the limit is {MAX_DEPTH}")
    _require(len(shape) == len(strides) and _are_counts((offset, *shape, *strides)))
    for flags in arguments[usual:]:
        if not (flags is None or (isinstance(flags, _Mapping) and not flags.items)):
            raise Refused(
                "a tensor is marked as conjugated or negated. Save tensor.resolve_conj().resolve_neg()"
            )
    dtype = storage.dtype
    if usual == 7:
        _require(isinstance(arguments[6], _Name) and arguments[6].text in _DTYPES)
        dtype = _DTYPES[arguments[6].text]
    return Tensor(storage, dtype, offset, shape, strides)


def _result(function: Any, arguments: Any) -> Any:
    """What the call would give."""
    _require(isinstance(function, _Name) and type(arguments) is tuple)
    if function.text == _WITH_ATTRIBUTES:
        _require(len(arguments) == 4 and isinstance(arguments[0], _Name) and type(arguments[2]) is tuple)
        function, arguments = arguments[0], arguments[2]
    if function.text in _TENSORS:
        return _tensor(arguments, _TENSORS[function.text])
    if function.text in _PARAMETERS:
        _require(bool(arguments) and isinstance(arguments[0], Tensor))
        return arguments[0]
    if function.text == _ORDERED_DICT and not arguments:
        return _Mapping()
    _require(function.text in _PLAIN)
    return _Plain()


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marked: list[list[Any]] = []  # The stacks below the marks.
        self._memo: dict[int, Any] = {}

    def _take(self, count: int) -> list[Any]:
        _require(count <= len(self.stack))
        return [self.stack.pop() for _ in range(count)][::-1]

    def _take_marked(self) -> list[Any]:
        taken, self.stack = self.stack, self._marked.pop()
        return taken

    def _add(self, items: list[Any], kind: type) -> None:
        target = self.stack[-1]
        _require(type(target) is kind and (kind is list or len(items) % 2 == 0))
        (target if kind is list else target.items).extend(items)

    def step(self, opcode: str, argument: Any) -> None:
        if opcode in _LITERALS:
            self.stack.append(argument)
        elif opcode in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = self.stack[-1]
        elif opcode == "MARK":
            self._marked.append(self.stack)
            self.stack = []
        elif opcode in ("APPEND", "APPENDS"):
            self._add(self._take(1) if opcode == "APPEND" else self._take_marked(), list)
        elif opcode in ("SETITEM", "SETITEMS"):
            self._add(self._take(2) if opcode == "SETITEM" else self._take_marked(), _Mapping)
        elif opcode == "BUILD":  # A state_dict has attributes. On a tensor, this would replace the data.
            _require(isinstance(self.stack[-2], (_Mapping, _Plain)))
            self.stack.pop()
        elif opcode not in ("PROTO", "FRAME", "STOP"):
            value = self._made_by(opcode, argument)  # That may change which stack is in use.
            self.stack.append(value)

    def _made_by(self, opcode: str, argument: Any) -> Any:
        if opcode in ("BINGET", "LONG_BINGET"):
            return self._memo[argument]
        if opcode in _TUPLES or opcode == "TUPLE":
            return tuple(self._take_marked() if opcode == "TUPLE" else self._take(_TUPLES[opcode]))
        if opcode in ("NEWTRUE", "NEWFALSE"):
            return opcode == "NEWTRUE"
        if opcode in ("EMPTY_LIST", "EMPTY_DICT"):
            return [] if opcode == "EMPTY_LIST" else _Mapping()
        if opcode in ("GLOBAL", "STACK_GLOBAL"):
            return _name(*(argument.split(" ", 1) if opcode == "GLOBAL" else self._take(2)))
        if opcode == "BINPERSID":
            return _storage(self.stack.pop())
        if opcode == "REDUCE":
            return _result(*self._take(2))
        raise Refused(f"its pickle has the opcode {opcode}, which tensors do not need. {_REMEDY}")


def _value_of(pickle: bytes) -> Any:
    machine = _Machine()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(pickle)):
            if count == MAX_OPCODES:
                raise Refused(f"its pickle has over {MAX_OPCODES:,} opcodes. {_REMEDY}")
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (ValueError, LookupError, DeprecationWarning):  # The last is for a bad escape in a string.
        _require(False)


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    return zip(value.items[::2], value.items[1::2]) if isinstance(value, _Mapping) else enumerate(value)


def _joined(keys: list[Any]) -> str:
    if not all(len(key) <= _MAX_NAME if type(key) is str else _is_small_number(key) for key in keys):
        raise Refused(
            f"a tensor's key is no integer, nor a string of up to {_MAX_NAME:,} characters. Rename it"
        )
    return "/".join(map(str, keys))


def _is_small_number(key: Any) -> bool:
    return isinstance(key, int) and abs(key) < 2**64


def tensors_in(pickle: bytes) -> dict[str, Tensor]:
    """Each by the keys and indices that lead to it, joined by slashes."""
    found: dict[str, Tensor] = {}
    barren: set[int] = set()  # One list may be reached in exponentially many ways.
    keys: list[Any] = []
    visits = 0

    def search(value: Any) -> None:
        nonlocal visits
        if isinstance(value, Tensor):
            if (name := _joined(keys)) in found:
                raise Refused(f"two of its tensors are both named {name!r}. Rename one")
            found[name] = value
        elif isinstance(value, (list, tuple, _Mapping)) and id(value) not in barren:
            if len(keys) == MAX_DEPTH:
                raise Refused(f"its contents are nested over {MAX_DEPTH} deep. {_REMEDY}")
            before = len(found)
            for key, child in _children(value):
                if (visits := visits + 1) > MAX_OPCODES or len(found) >= MAX_TENSORS:
                    raise Refused(
                        f"it holds over {MAX_TENSORS:,} tensors or {MAX_OPCODES:,} values. Stack them"
                    )
                keys.append(key)
                search(child)
                keys.pop()
            if len(found) == before:
                barren.add(id(value))

    search(_value_of(pickle))
    return found
