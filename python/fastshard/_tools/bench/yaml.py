"""Workload files and overrides as flat, dotted keys.

Values stay text until their key gives them a type. YAML's own guesses would read `1e-3` as a word,
`010` as 8 and DLIO's `off` as False.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._base.sizes import format_size

_MAX_BYTES = 256 * 2**10
_MAX_DEPTH = 8
_MAX_KEYS = 1000


class Setting(NamedTuple):
    value: str | list[str] | None
    origin: str


def _yaml() -> Any:
    try:
        import yaml
    except ImportError as error:
        raise ImportError("reading a workload file needs PyYAML: pip install 'fastshard[bench]'") from error
    return yaml


def _compose(path: str) -> Any:
    yaml = _yaml()
    with open(path, "rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise ValueError(f"{path} is larger than {format_size(_MAX_BYTES)}; expected a YAML workload")
    try:
        return yaml.compose(data, yaml.SafeLoader)
    except RecursionError:
        raise ValueError(f"{path} is nested more than {_MAX_DEPTH} deep; expected a YAML workload") from None
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in problem:
            problem = "it has a tab; use spaces"
        elif "\xa0".encode() in data:
            problem += "; if the file's no-break spaces are to blame, use plain ones"
        raise ValueError(f"{path}, line {error.problem_mark.line + 1}: not valid YAML: {problem}") from None
    except yaml.reader.ReaderError as error:
        cause = (
            "a control character" if error.encoding == "unicode" else f"not valid {error.encoding.upper()}"
        )
        raise ValueError(
            f"{path} is not text that YAML takes: position {error.position} is {cause}; save it as UTF-8"
        ) from None


def _value(node: Any) -> str | list[str] | None:
    if node.id == "sequence":
        return [item.value if item.id == "scalar" else "..." for item in node.value]
    return None if node.tag.endswith(":null") else str(node.value)


def read_settings(path: str) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    visited = 0

    def visit(mapping: Any, parents: tuple[str, ...]) -> None:
        nonlocal visited
        for name, node in mapping.value:
            origin = f"{path}, line {name.start_mark.line + 1}"
            visited += 1  # Aliases let a small file expand without end.
            if visited > _MAX_KEYS or len(parents) >= _MAX_DEPTH:
                raise ValueError(f"{origin}: a workload has at most {_MAX_KEYS} keys, {_MAX_DEPTH} deep")
            if name.id != "scalar" or name.value == "<<":
                raise ValueError(f"{origin}: merged and compound keys are not supported; write each key out")
            if "\xa0" in name.value:  # It would pass for a key of its own, and be ignored.
                raise ValueError(f"{origin}: it has no-break spaces, as from a web page; use plain ones")
            if node.id == "mapping":
                visit(node, (*parents, name.value))
                continue
            key = ".".join([*parents, name.value]).removeprefix("workload.")
            if key in settings:
                raise ValueError(f"{origin}: {key} was already set at {settings[key].origin}; keep one")
            settings[key] = Setting(_value(node), origin)

    root = _compose(path)
    if root is None or root.id != "mapping":
        raise ValueError(f"{path} has no keys; expected a workload with sections such as dataset and train")
    visit(root, ())
    return settings


def parse_override(word: str) -> tuple[str, Setting]:
    """Takes `train.epochs=2`, and Hydra's `++workload.train.epochs=2`."""
    key, equals, text = word.partition("=")
    if not equals:
        raise ValueError(f"expected an override such as train.epochs=2, got {word!r}")
    value: str | list[str] | None = text
    if text.startswith("[") and text.endswith("]"):
        value = [item.strip() for item in text[1:-1].split(",")]
    elif text in ("", "null"):
        value = None
    return key.lstrip("+").removeprefix("workload."), Setting(value, "command line")
