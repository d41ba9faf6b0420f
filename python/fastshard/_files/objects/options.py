"""`storage_options`, checked and in the form in which they pass to the fetcher."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

_RETRY_KEYS = ("max_retries", "retry_timeout", "init_backoff", "max_backoff", "base")


def _plain(value: Any, name: str) -> Any:
    """No message shows a value, which may be a secret."""
    if isinstance(value, Mapping):
        return {str(key): _plain(each, f"{name}[{key!r}]") for key, each in value.items() if each is not None}
    if isinstance(value, timedelta):
        return f"{round(1000 * value.total_seconds())}ms"
    if type(value).__name__ == "UNSIGNED":  # botocore's, as s3fs takes it.
        return "unsigned"
    if isinstance(value, (str, bool)):
        return value
    if isinstance(value, (int, float, bytes, os.PathLike)):
        return str(value) if isinstance(value, (int, float)) else os.fsdecode(value)
    raise TypeError(
        f"{name} is a {type(value).__name__}, and only text, numbers and dicts can pass to the process that "
        "fetches objects. Give keys, a token or an AWS profile."
    )


def _retries(given: Any) -> dict[str, float]:
    name = "storage_options['retry_config']"
    if not isinstance(given, dict) or not isinstance(given.get("backoff", {}), dict):
        raise TypeError(f"{name} must be a dict, such as {{'max_retries': 3}}.")
    flat, found = {**given.pop("backoff", {}), **given}, {}
    for key, text in flat.items():
        if key not in _RETRY_KEYS:
            raise ValueError(f"{name} has {key!r}; expected {', '.join(_RETRY_KEYS)}.")
        try:
            found[key] = float(text[:-2]) / 1000 if text.endswith("ms") else float(text.removesuffix("s"))
        except (ValueError, AttributeError):
            found[key] = -1
        if not 0 <= found[key] <= 1e6:
            raise ValueError(f"{name}[{key!r}] must be a number or timedelta from 0 to a million seconds.")
    return found


def checked_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise TypeError(f"storage_options must be a dict, got {type(options).__name__}.")
    plain: dict[str, Any] = _plain(options, "storage_options")
    if not isinstance(plain.get("client_options", {}), dict):
        raise TypeError("storage_options['client_options'] must be a dict, such as {'timeout': '60s'}.")
    if "retry_config" in plain:
        plain["retry_config"] = _retries(plain["retry_config"])
    return plain
