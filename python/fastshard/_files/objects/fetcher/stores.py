"""The stores that one set of storage_options leads to."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from .addresses import Address
from .azure import AzureBlobs
from .failures import Refusal
from .gcs import GoogleStorage
from .s3 import S3
from .settings import Settings
from .store import Store, WebServer
from .transport import Transport

_KINDS: dict[str, Callable[..., Store]] = {"s3": S3, "gs": GoogleStorage, "az": AzureBlobs}


class Stores:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = dict(options)
        self._client = self._options.pop("client_options", {})
        self._lock = threading.Lock()
        self._stores: dict[tuple[str, ...], Store] = {}
        self._regions: dict[str, str] = {}
        self._web: Transport | None = None

    def find(self, address: Address, is_listing: bool) -> tuple[Store, str]:
        """The store, and the key or prefix to give it."""
        if (store := self._stores.get(address[:3])) is None:
            with self._lock:
                if (store := self._stores.get(address[:3])) is None:
                    store = self._stores[address[:3]] = self._make(address)
        return store, f"{address.key}?{address.query}" if address.query and not is_listing else address.key

    def _make(self, address: Address) -> Store:
        if not address.is_web:
            region = self._regions.get(address.host, "")
            return _KINDS[address.scheme](address.host, self._options, self._client, region)
        if self._web is None:
            given = Settings(self._options)  # As fsspec takes them.
            headers = Settings(given.within("client_kwargs")).within("headers") | given.within("headers")
            self._web = Transport({"default_headers": headers, **self._client})
        return WebServer(self._web, f"{address.scheme}://{address.host}", address.login)

    def cure_for(self, refusal: Refusal, address: Address, store: Store) -> str | None:
        """What making the store anew may put right: "region", "credentials" or nothing."""
        if address.scheme == "s3" and refusal.status in (301, 302, 307, 400, 403):
            region = refusal.region
            if region and region != store.config["region"] and region.replace("-", "").isalnum():
                self._regions[address.host] = region
                return "region"
        return "credentials" if refusal.denies and store.renews else None

    def discard(self, address: Address, store: Store) -> None:
        """Of the many requests that fail together, only the first has an effect."""
        with self._lock:
            if self._stores.get(address[:3]) is store:
                del self._stores[address[:3]]
