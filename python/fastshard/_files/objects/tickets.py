"""Keeping secrets out of pickles.

A pickle holds a ticket in their place, which is good in the process that made it and in those forked from it.
Only multiprocessing's own pickler, which writes to a pipe to a worker, carries the secrets themselves.
"""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .fetcher.addresses import unsigned

Addresses = dict[str, tuple[str, str]]  # The login and query of a path and all below it.

_SECRET = re.compile("key|secret|token|pass|sas|credential|header|cookie|auth(?!ority)|user(?!_agent)", re.I)
# Of the other options, those that a store could take. One that is misspelt may be a secret.
_OPEN = re.compile(
    "account|addresses|agent|allow|anon|authority|certificate|config|emulator|endpoint|http|_id$|kwargs|options"
    "|owner|pay|pool|profile|project|prox|region|retr|role|s3|sign|ssl|style|timeout|url|use_|verify|back|base",
    re.IGNORECASE,
)
_NAMES_A_FILE = re.compile(".*(_file|application_credentials|token)", re.IGNORECASE)
_URL = re.compile(r"^\w*(proxy|url|endpoint|https?)\w* |://", re.IGNORECASE)
_LOGIN_OR_QUERY = re.compile(r"[^/]*@|\?.*", re.DOTALL)
_WORDS = ("anon", "cloud", "google_default")
_OPEN_PARTS = re.compile(
    r"\s*(AccountName|\w+Endpoint|EndpointSuffix|Default\w+|UseDevelopment\w+)=", re.IGNORECASE
)
# Any other parameter of a query may be a secret.
_OPEN_PARAMETER = re.compile(
    r"(alt|dl|download|file|filename|format|generation|inline|name|path|raw|ref|rev|revision|snapshot|v|version"
    r"|versionid|x-id)(=[^=?]*)?|",
    re.IGNORECASE,
)

_tickets: dict[str, str] = {}  # By what they stand for.
_kept: dict[str, dict[str, Any]] = {}


class _Ticket:
    def __init__(self, secrets: dict[str, Any]) -> None:
        self.secrets = secrets

    def __reduce__(self) -> tuple[Any, ...]:
        ticket = _tickets.setdefault(json.dumps(self.secrets, sort_keys=True), uuid.uuid4().hex)
        _kept[ticket] = self.secrets
        return str, (ticket,)


ForkingPickler.register(_Ticket, lambda ticket: (dict, (ticket.secrets,)))


def without_secrets(text: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", text, flags=re.DOTALL) if "://" in text else text


def _open_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Where a secret names the store, that part stays: else the requests would go elsewhere."""
    kept: dict[str, Any] = {}
    for name, value in options.items():
        if name.lower().endswith("connection_string"):
            kept[name] = ";".join(map(without_secrets, filter(_OPEN_PARTS.match, str(value).split(";"))))
        elif _OPEN.search(name) and not _SECRET.search(name):
            if isinstance(value, dict):
                kept[name] = _open_options(value)
            else:
                kept[name] = (
                    _LOGIN_OR_QUERY.sub("", value)
                    if _URL.search(f"{name} {value}") and isinstance(value, str)
                    else value
                )
        elif value in _WORDS or (
            _NAMES_A_FILE.fullmatch(name) and os.path.isfile(os.path.expanduser(str(value)))
        ):
            kept[name] = value
        elif found := re.search(r"""gcs_base_url["']: *["']([^"']+)""", str(value)):
            kept.setdefault("base_url", without_secrets(found[1]))
    return kept


def to_plain(options: dict[str, Any], addresses: Addresses) -> dict[str, Any]:
    """`addresses` that name another object without their secrets, or may, are listed as "unknown"."""
    queries = {path: unsigned(query) for path, (_, query) in addresses.items()}
    known = {
        path: ("", q) for path, q in queries.items() if all(map(_OPEN_PARAMETER.fullmatch, q.split("&")))
    }
    plain: dict[str, Any] = {"storage_options": _open_options(options), "secrets": known}
    if (whole := {"storage_options": options, "secrets": dict(addresses)}) != plain:
        plain |= {"ticket": _Ticket(whole), "unknown": [path for path in addresses if path not in known]}
    return plain


def redeemed(plain: Mapping[str, Any]) -> Mapping[str, Any]:
    """With the secrets and without a ticket, if they can be had here."""
    ticket = plain.get("ticket")
    if isinstance(ticket, _Ticket):
        return ticket.secrets
    return ticket if isinstance(ticket, dict) else _kept.get(ticket or "", plain)
