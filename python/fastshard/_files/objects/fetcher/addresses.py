"""Addresses of objects. An address may hold secrets, and its *path* is what may be shown."""

from __future__ import annotations

import re
from typing import NamedTuple

LISTING_SCHEMES = ("s3", "gs", "az")
SCHEMES = (*LISTING_SCHEMES, "https", "http")
_ADDRESS = re.compile(r"([A-Za-z][\w+.-]*)://(?:([^/?#]*)@)?([^/?#]*)(.*)", re.DOTALL)


class Address(NamedTuple):
    scheme: str
    login: str
    host: str  # Or bucket.
    key: str  # Percent-encoded only in a web address.
    query: str

    @staticmethod
    def parse(text: str) -> Address | None:
        if (match := _ADDRESS.fullmatch(text)) is None:
            return None
        scheme, key, query = match[1].lower(), match[4], ""
        if scheme not in LISTING_SCHEMES:  # In those, `?` is a wildcard and `#` a letter.
            key, _, query = key.partition("#")[0].partition("?")
        return Address(scheme, match[2] or "", match[3], key.strip("/"), query)

    @property
    def is_web(self) -> bool:
        return self.scheme not in LISTING_SCHEMES

    @property
    def path(self) -> str:
        return f"{self.scheme}://{self.host}/{self.key}"

    def with_secrets(self) -> str:
        login, query = self.login and self.login + "@", self.query and "?" + self.query
        return f"{self.scheme}://{login}{self.host}/{self.key}{query}"

    def __repr__(self) -> str:
        return self.path
