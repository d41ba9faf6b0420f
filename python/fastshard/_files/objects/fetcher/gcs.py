"""Google Cloud Storage, by its XML API. google-auth finds the credentials and renews their token."""

from __future__ import annotations

import json
import os
import threading
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from .failures import bad_setting
from .settings import Settings, truth_of
from .store import Request, Store, resolving
from .transport import Transport

_ALIASES = {
    "endpoint": "base_url",
    "endpoint_url": "base_url",
    "service_account_path": "service_account",
}
_SOURCES = ("bearer_token", "token", "service_account_key", "service_account", "application_credentials")
_USED = "base_url project requester_pays"
_NOT_FOR_READING = (
    "access bucket bucket_name check_connection consistency default_location requests_timeout timeout"
)
_SCOPES = ["https://www.googleapis.com/auth/devstorage.read_only"]


def _account(name: str, value: Any) -> dict[str, Any]:
    """The content of a file of credentials."""
    if isinstance(value, dict):
        return value
    try:
        return dict(
            json.loads(value if name == "service_account_key" else Path(value).expanduser().read_text())
        )
    except (OSError, ValueError, TypeError):
        raise bad_setting(f"{name!r} does not lead to credentials in JSON") from None


def _source(settings: Settings, inherited: Settings) -> str | dict[str, Any]:
    """An account, an access token or one of gcsfs's words. What is given in code is a whole identity."""
    if settings.is_anonymous:
        return "anon"
    given = [(name, settings.get(name)) for name in _SOURCES if name in settings]
    if not given and inherited.flag("skip_signature"):
        return "anon"
    given += [(name, inherited.get(name)) for name in _SOURCES[2:4] if name in inherited]
    name, value = given[0] if given else ("token", "google_default")
    if value in ("browser", "cache"):
        raise bad_setting(
            f"token={value!r} is gcsfs's own login; use `gcloud auth application-default login`"
        )
    is_file = isinstance(value, str) and (
        value.endswith(".json") or os.path.isfile(os.path.expanduser(value))
    )
    if isinstance(value, str) and (name == "bearer_token" or (name == "token" and not is_file)):
        return value
    return _account(name, value)


def _credentials(source: str | dict[str, Any]) -> tuple[Any, str | None]:
    """With their project."""
    auth, machine, jwt, user = (
        import_module(f"google.{name}")
        for name in ("auth", "auth.compute_engine", "auth.jwt", "oauth2.credentials")
    )
    if source == "google_default":
        return tuple(auth.default(_SCOPES))
    if source == "cloud":
        return machine.Credentials(), None
    if isinstance(source, str):
        return user.Credentials(source), None
    if "private_key" in source and "token_uri" not in source:  # It then signs its own tokens.
        claims = {"scope": _SCOPES[0]}
        own = jwt.Credentials.from_service_account_info(source, audience=None, additional_claims=claims)
        return own, source.get("project_id")
    kind = source.get("type", "service_account" if "private_key" in source else "authorized_user")
    # A user's token has the scopes of its login, and Google refuses to renew it for others.
    scopes = None if kind == "authorized_user" else _SCOPES
    return tuple(auth.load_credentials_from_dict({**source, "type": kind}, scopes))


class GoogleStorage(Store):
    def __init__(self, bucket: str, options: dict[str, Any], client: dict[str, Any], region: str) -> None:
        settings = Settings(options, "google_", _ALIASES)
        settings.require_known(f"{_USED} {_NOT_FOR_READING} {' '.join(_SOURCES)}", "Google Cloud Storage")
        inherited = Settings.of_environment("google_", {"service_account_path": "service_account"})
        source = _source(settings, inherited)
        account = source if isinstance(source, dict) else {}
        endpoint = (
            settings.text("base_url")
            or account.get("gcs_base_url")
            or inherited.text("base_url")
            or os.environ.get("STORAGE_EMULATOR_HOST")
            or "https://storage.googleapis.com"
        ).rstrip("/")
        super().__init__(Transport(client), endpoint if "://" in endpoint else f"http://{endpoint}")
        self._root = f"{self.config['endpoint']}/{quote(bucket)}"
        self._credentials, project = None, None
        self._token_lock = threading.Lock()
        if source != "anon" and not account.get("disable_oauth"):
            with resolving("google-auth"):
                self._credentials, project = _credentials(source)
            self.renews = True
        pays = truth_of(settings.get("requester_pays") or False)  # None if it names the project itself.
        self._payer = settings.text("requester_pays") if pays is None else ""
        if pays:
            self._payer = settings.text("project") or project or ""
            if not self._payer:
                raise bad_setting("'requester_pays' needs a 'project' to bill")

    def _identity(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        if self._credentials is not None:
            with self._token_lock, resolving("google-auth"):
                if not self._credentials.valid:
                    self._credentials.refresh(import_module("google.auth.transport.requests").Request())
                self._credentials.apply(headers)
        return {**headers, "x-goog-user-project": self._payer} if self._payer else headers

    def _request(self, key: str, headers: dict[str, str]) -> Request:
        return f"{self._root}/{quote(key)}", {**self._identity(), **headers}

    def _listing(self, prefix: str, delimited: bool, token: str) -> Request:
        given = {
            "list-type": "2",
            "prefix": prefix,
            "delimiter": "/" * delimited,
            "continuation-token": token,
        }
        query = urlencode({name: value for name, value in given.items() if value}, quote_via=quote)
        return f"{self._root}?{query}", self._identity()

    def _make_reader(self, identity: dict[str, str], **common: Any) -> Any:
        from obstore.store import HTTPStore  # GCSStore would look for credentials of its own.

        common["client_options"]["default_headers"] = identity
        return HTTPStore(self._root, **common)
