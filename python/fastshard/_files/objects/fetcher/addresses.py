"""Addresses of objects. An address may hold secrets, and its *path* is what may be shown."""

from __future__ import annotations

import re
from typing import NamedTuple

LISTING_SCHEMES = ("s3", "gs", "az")
SCHEMES = (*LISTING_SCHEMES, "https", "http")
_ADDRESS = re.compile(r"([A-Za-z][\w+.-]*)://(?:([^/?#]*)@)?([^/?#]*)/?(.*)", re.DOTALL)
# The names in a query that is signed: for S3, Google, CloudFront, Swift and their like, and for Azure.
# A `sig` or `signature` alone may as well say which object is meant.
_SIGNED = re.compile(
    r".*&(x-[a-z]+-signature|temp_url_sig)&|(?=.*&signature&).*&(expires|policy)&|(?=.*&sig&).*&sv&",
    re.IGNORECASE,
)
_SIGNING = re.compile(
    r"x-[a-z]+-(algorithm|credential|date|expires|security-token|signature|signedheaders)|sig|signature"
    r"|expires|awsaccesskeyid|googleaccessid|ossaccesskeyid|key-pair-id|keyname|policy|temp_url_\w+",
    re.IGNORECASE,
)
_OF_AZURE = re.compile(r"s[eiprstv]|sdd|ses|sip|spr|srt|sk(oid|tid|[estv])|s[au]oid|scid")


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
        return Address(scheme, match[2] or "", match[3], key, query)

    @property
    def is_web(self) -> bool:
        return self.scheme not in LISTING_SCHEMES

    @property
    def path(self) -> str:
        return f"{self.scheme}://{self.host}/{self.key}"

    @property
    def variant(self) -> str:
        """What besides the path may decide which object this is. It stays when the address is signed anew."""
        if not (self.login or self.query):
            return ""
        user, query = self.login.partition(":")[0], unsigned(self.query)
        return f"{user}?{query}" if user else query

    def with_secrets(self) -> str:
        login, query = self.login and self.login + "@", self.query and "?" + self.query
        return f"{self.scheme}://{login}{self.host}/{self.key}{query}"

    def __repr__(self) -> str:
        return self.path


def unsigned(query: str) -> str:
    """Without the parameters of a known kind of signature. The rest may still hold a secret."""
    named = [(part.partition("=")[0], part) for part in query.split("&")]
    if not _SIGNED.match(f"&{'&'.join(name for name, _ in named)}&"):
        return query
    if any(name == "sv" for name, _ in named):
        named = [(name, part) for name, part in named if not _OF_AZURE.fullmatch(name)]
    return "&".join(part for name, part in named if not _SIGNING.fullmatch(name))
