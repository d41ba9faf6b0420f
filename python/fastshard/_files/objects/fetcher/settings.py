"""storage_options as one store reads them, in obstore's spelling or in fsspec's."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from .failures import bad_setting

# fsspec's own caching and tuning, which have no bearing on what is read.
_OF_FSSPEC = """asynchronous block_size blocksize cache_regions cache_timeout default_block_size
    default_cache_type default_fill_cache fixed_upload_size listings_expiry_time max_concurrency max_paths
    skip_instance_cache use_listings_cache version_aware"""
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"\s*(\d+(?:\.\d*)?)\s*(ms|millis\w*|[smhd][a-z]*|)")


class Settings:
    """Names are in lower case and without `prefix`. `aliases` leads to the one name for each thing."""

    def __init__(self, given: Mapping[str, Any], prefix: str = "", aliases: Mapping[str, str] | None = None):
        self._values: dict[str, Any] = {}
        self._spelled: dict[str, str] = {}
        for spelled, value in given.items():
            name = re.sub(f"^({prefix})", "", spelled.lower())
            name = (aliases or {}).get(name, name)
            if value != "":
                self._values[name], self._spelled[name] = value, spelled

    @classmethod
    def of_environment(cls, prefix: str, aliases: Mapping[str, str]) -> Settings:
        found = {name: value for name, value in os.environ.items() if re.match(prefix, name.lower())}
        return cls(found, prefix, aliases)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def text(self, name: str) -> str:
        if not isinstance(value := self._values.get(name, ""), str):
            raise bad_setting(f"{self._spelled[name]!r} must be text")
        return value

    def within(self, name: str) -> dict[str, Any]:
        if not isinstance(value := self._values.get(name, {}), dict):
            raise bad_setting(f"{self._spelled[name]!r} must be a dict")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        if (value := truth_of(self._values.get(name, default))) is None:
            raise bad_setting(f"{self._spelled[name]!r} must be True or False")
        return value

    def seconds(self, name: str, default: float) -> float:
        if name not in self:
            return default
        if _DURATION.sub("", self.text(name)).strip():
            raise bad_setting(f"{self._spelled[name]!r} must be a time, such as '60s'")
        parts = _DURATION.findall(self.text(name))
        return sum(float(n) * _UNITS["ms" if u[:3] in ("ms", "mil") else u[:1] or "s"] for n, u in parts)

    @property
    def is_anonymous(self) -> bool:
        return self.flag("skip_signature") or self.flag("anon") or self.get("token") == "anon"

    def require_known(self, names: str, what: str) -> None:
        known = f"{names} {_OF_FSSPEC} anon skip_signature token".split()
        if unknown := [spelled for name, spelled in self._spelled.items() if name not in known]:
            raise bad_setting(f"{unknown[0]!r} is no setting of {what}")


def truth_of(value: object) -> bool | None:
    text = str(value).lower()
    return (
        True
        if text in ("true", "1", "on", "yes", "y")
        else False
        if text in ("false", "0", "off", "no", "n")
        else None
    )
