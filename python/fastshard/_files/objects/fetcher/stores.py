"""obstore's clients, made from storage_options and the environment."""

from __future__ import annotations

import errno
import functools
import importlib.util
import os
import re
import threading
from datetime import timedelta
from typing import Any

from obstore.store import AzureStore, GCSStore, HTTPStore, S3Store

from .addresses import Address
from .failures import Failure, credentials_remedy

_CLIENTS: dict[str, Any] = {"s3": S3Store, "gs": GCSStore, "az": AzureStore}
# As fsspec spells them.
_ALIASES = {"anon": "skip_signature", "key": "access_key_id", "secret": "secret_access_key"}
_SECRET_NAME = re.compile("key|secret|token|password|sas|proxy", re.IGNORECASE)


def _with_profile(options: dict[str, Any], address: Address) -> dict[str, Any]:
    """obstore reads no ~/.aws, so profiles go through boto3. Keys come first, as they do there."""
    profile = options.pop("profile", None)
    given = {name.lower().removeprefix("aws_") for name in options}
    given |= {name[4:].lower() for name in os.environ if name.startswith("AWS_")}
    if not profile and not given.isdisjoint(("access_key_id", "skip_signature")):
        return options
    profile = profile or os.environ.get("AWS_PROFILE")
    file = os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
    if not profile and not (os.path.isfile(file) and importlib.util.find_spec("boto3")):
        return options
    name = f"the AWS profile {profile or 'default'!r}"
    try:
        import boto3  # type: ignore[import-untyped, import-not-found, unused-ignore]
        from obstore.auth.boto3 import Boto3CredentialProvider

        provider = Boto3CredentialProvider(boto3.Session(profile_name=profile))
        provider()
    except ImportError:
        raise Failure(errno.EACCES, f"{name} needs boto3: pip install boto3") from None
    except Exception as error:
        reason = f"{name} gives no credentials ({type(error).__name__})"
        raise Failure(errno.EACCES, f"{reason}. {credentials_remedy(address)}") from None
    return {**options, "credential_provider": provider}


class Stores:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = {_ALIASES.get(name, name): value for name, value in options.items()}
        self._client = self._options.pop("client_options", {})
        self._lock = threading.Lock()
        # Each has its own connections, and a signed address needs one to itself.
        self._cached = functools.lru_cache(256)(self._make)

    def find(
        self, address: Address, is_listing: bool, retries: int = 0, backoff: float = 0
    ) -> tuple[Any, str]:
        """The client, and the key to give it. Its own retries can be neither counted nor cancelled."""
        # obstore would encode a `%` again, and a signature holds only for the address as it was written.
        fixed = re.match(r"(.*%[^/]*)?", address.key if address.is_web else "")
        root = fixed[0] if fixed else ""
        # obstore 0.8, the last for Python 3.9, lists nothing for other prefixes unless they are the client's.
        if is_listing and not re.fullmatch(r"[\w ./=+-]*", address.key, re.ASCII):
            root = address.key
        with self._lock:
            return self._cached(address._replace(key=root), retries, backoff), address.key[
                len(root) :
            ].lstrip("/")

    def _make(self, root: Address, retries: int, backoff: float) -> Any:
        options = {} if root.is_web else dict(self._options)
        if root.scheme == "s3":
            options = _with_profile(options, root)
        endpoints = [
            *options.values(),
            *(value for name, value in os.environ.items() if re.fullmatch(".*(ENDPOINT.*|BASE_URL)", name)),
        ]
        plain = root.scheme == "http" or (not root.is_web and any("http://" in str(e) for e in endpoints))
        if client := {**({"allow_http": True} if plain else {}), **self._client}:
            options["client_options"] = client
        pauses = {"init_backoff": timedelta(seconds=max(backoff, 0.001))}
        options["retry_config"] = {"max_retries": retries, "backoff": pauses}
        try:
            if root.is_web:
                return HTTPStore(root.with_secrets(), **options)
            return _CLIENTS[root.scheme](root.host, prefix=root.key or None, **options)
        except Exception as error:
            cause = self._without_secrets(str(error).partition("\n")[0], root)
            remedy = "Check storage_options" + ("" if root.is_web else f". {credentials_remedy(root)}")
            raise Failure(errno.EINVAL, f"its client cannot be made ({cause}). {remedy}") from None

    def _without_secrets(self, text: str, root: Address) -> str:
        settings = [*os.environ.items(), *self._options.items(), *self._client.items()]
        secrets = [str(value) for name, value in settings if _SECRET_NAME.search(name)]
        for secret in sorted(filter(None, [*secrets, root.login, root.query]), key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) > 3 else text
        return re.sub(r'"[^"]*"', '"***"', text)  # It may quote a part of one.
