"""Azure Blob Storage. An account's key or a signature is used as given, and azure-identity finds the rest."""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
import re
import threading
import time
from email.utils import formatdate
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from .failures import bad_setting
from .settings import Settings
from .store import Request, Store, resolving
from .transport import Transport

_PREFIX = "azure_storage_|azure_"
# AZURE_TOKEN and its like belong to other services.
_VARIABLES = "azure_storage_|azure_(?!.*(key|token|credential|connection_string)$)"
_ALIASES = {
    "access_key": "account_key",
    "master_key": "account_key",
    "sas_key": "sas_token",
    "bearer_token": "token",
    "authority_id": "tenant_id",
    "identity_endpoint": "msi_endpoint",
}
_SOURCES = ("token", "account_key", "federated_token_file", "client_secret", "sas_token")
_USED = """account_host account_name authority_host client_id connection_string credential encryption_key
    endpoint msi_endpoint msi_resource_id object_id tenant_id use_azure_cli use_emulator
    use_fabric_endpoint"""
_NOT_FOR_READING = """assume_container_exists connection_timeout container_name credential_type
    disable_tagging location_mode read_timeout timeout"""
_CONNECTION = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "sharedaccesssignature": "sas_token",
    "blobendpoint": "endpoint",
    "usedevelopmentstorage": "use_emulator",
}
# Microsoft publishes this account, which every emulator has.
_EMULATOR = "devstoreaccount1"
_EMULATOR_KEY = "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="
_VERSION = "2023-11-03"
_MARGIN_SECONDS = 120


def _expanded(settings: Settings) -> dict[str, Any]:
    """With what a connection string or adlfs's `credential` stands for."""
    pairs = (part.strip().partition("=") for part in settings.text("connection_string").split(";"))
    parts = {name.lower(): value for name, _, value in pairs}
    found = {_CONNECTION[name]: value for name, value in parts.items() if name in _CONNECTION}
    if "account_name" in found and "use_emulator" not in found:
        scheme, suffix = (
            parts.get("defaultendpointsprotocol", "https"),
            parts.get("endpointsuffix", "core.windows.net"),
        )
        found.setdefault("endpoint", f"{scheme}://{found['account_name']}.blob.{suffix}")
    if credential := settings.text("credential"):
        found["sas_token" if "sig=" in credential else "account_key"] = credential
    if host := settings.text("account_host"):
        found["endpoint"] = host if "://" in host else f"https://{host}"
    return found | {name: settings.get(name) for name in (*_SOURCES, *_USED.split()) if name in settings}


def settings_of(given: Settings, inherited: Settings) -> Settings:
    """What is given in code is a whole identity, and one account's secrets never go to another."""
    ours, theirs = _expanded(given), _expanded(inherited)
    dropped: list[str] = []
    if given.flag("use_azure_cli") or any(name in ours for name in _SOURCES):
        dropped += [*_SOURCES, "use_azure_cli"]
    # A connection string may hold only an endpoint and a signature.
    host = re.match(r"https?://(\w+)\.blob\.", theirs.get("endpoint", ""))
    account = theirs.get("account_name") or (host and host[1])
    if account and ours.get("account_name", account) != account:
        dropped += ["account_key", "sas_token", *["endpoint"] * bool(host or "endpoint" not in inherited)]
    if "endpoint" in ours:
        dropped.append("use_emulator")
    return Settings({name: value for name, value in theirs.items() if name not in dropped} | ours)


def endpoint_of(settings: Settings) -> str:
    if "endpoint" in settings:
        return settings.text("endpoint")
    account = settings.text("account_name")
    if settings.flag("use_emulator"):
        root = os.environ.get("AZURITE_BLOB_STORAGE_URL", "http://127.0.0.1:10000")
        return f"{root.rstrip('/')}/{account or _EMULATOR}"
    domain = "fabric.microsoft.com" if settings.flag("use_fabric_endpoint") else "core.windows.net"
    return f"https://{account}.blob.{domain}"


def _token_source(settings: Settings) -> Any:
    from azure import identity

    tenant, client = settings.text("tenant_id"), settings.text("client_id")
    options: dict[str, Any] = (
        {"authority": settings.text("authority_host")} if "authority_host" in settings else {}
    )
    if service := settings.text("msi_endpoint"):  # azure-identity takes this only from the environment.
        os.environ["AZURE_POD_IDENTITY_AUTHORITY_HOST"] = service.removesuffix(
            "/metadata/identity/oauth2/token"
        )
    if path := settings.text("federated_token_file"):
        return identity.WorkloadIdentityCredential(
            tenant_id=tenant, client_id=client, token_file_path=path, **options
        )
    if "client_secret" in settings:
        return identity.ClientSecretCredential(tenant, client, settings.text("client_secret"), **options)
    if settings.flag("use_azure_cli"):
        return identity.AzureCliCredential()
    for ours, theirs in (("object_id", "object_id"), ("msi_resource_id", "resource_id")):
        if ours in settings:
            return identity.ManagedIdentityCredential(identity_config={theirs: settings.text(ours)})
    return identity.DefaultAzureCredential(managed_identity_client_id=client or None, **options)


def _decoded(settings: Settings, name: str, default: str = "") -> bytes:
    try:
        return base64.b64decode(settings.text(name) or default, validate=True)
    except ValueError:
        raise bad_setting(f"{name!r} is not in base64") from None


def shared_key(account: str, key: bytes, url: str, headers: dict[str, str]) -> str:
    """The Authorization header of a GET."""
    parts = urlsplit(url)
    lines = ["GET", *[""] * 5, headers.get("Date", ""), *[""] * 4, headers.get("Range", "")]
    lines += [f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")]
    lines += [
        f"/{account}{parts.path}",
        *(f"{name}:{value}" for name, value in sorted(parse_qsl(parts.query))),
    ]
    digest = hmac.digest(key, "\n".join(lines).encode(), "sha256")
    return f"SharedKey {account}:{base64.b64encode(digest).decode()}"


class AzureBlobs(Store):
    def __init__(self, container: str, options: dict[str, Any], client: dict[str, Any], region: str) -> None:
        given, inherited = Settings(options, _PREFIX, _ALIASES), Settings.of_environment(_VARIABLES, _ALIASES)
        given.require_known(f"{_USED} {_NOT_FOR_READING} {' '.join(_SOURCES)}", "Azure")
        self._settings = settings = settings_of(given, inherited)
        emulated = settings.flag("use_emulator")
        self._account = settings.text("account_name") or _EMULATOR * emulated
        if not self._account and ("endpoint" not in settings or "account_key" in settings):
            raise bad_setting("the account is unknown. Set AZURE_STORAGE_ACCOUNT_NAME or 'account_name'")
        super().__init__(Transport(client), endpoint_of(settings).rstrip("/"))
        self._container = container
        self._kind = next(
            (name for name in _SOURCES if name in settings), "account_key" if emulated else "found"
        )
        chosen = any(name in given for name in (*_SOURCES, "anon", "skip_signature"))
        if given.is_anonymous or (not chosen and inherited.flag("skip_signature")):
            self._kind = "none"
        self._key = _decoded(settings, "account_key", _EMULATOR_KEY) if self._kind == "account_key" else b""
        self._headers = {"x-ms-version": _VERSION, **self._transport.own_headers}
        if "encryption_key" in settings:
            digest = hashlib.sha256(_decoded(settings, "encryption_key")).digest()
            self._headers |= {
                "x-ms-encryption-algorithm": "AES256",
                "x-ms-encryption-key": settings.text("encryption_key"),
                "x-ms-encryption-key-sha256": base64.b64encode(digest).decode(),
            }
        self._token = (settings.text("token") if self._kind == "token" else "", 0.0)
        self._token_lock = threading.Lock()
        self.renews = self._kind in ("found", "client_secret", "federated_token_file")
        if self.renews:
            with resolving("azure-identity"):
                self._source = _token_source(settings)

    def _identity(self) -> str:
        """The bearer token, if there is one. Not all of azure-identity's sources keep theirs."""
        with self._token_lock, resolving("azure-identity"):
            if self.renews and time.time() > self._token[1] - _MARGIN_SECONDS:
                found = self._source.get_token("https://storage.azure.com/.default")
                self._token = found.token, found.expires_on
            return self._token[0]

    def _signed(self, path: str, query: str, headers: dict[str, str]) -> Request:
        signature = self._settings.text("sas_token").lstrip("?") if self._kind == "sas_token" else ""
        query = "&".join(filter(None, (query, signature)))
        url = f"{self.config['endpoint']}/{quote(self._container + path)}{query and '?'}{query}"
        headers = {**self._headers, "x-ms-date": formatdate(usegmt=True), **headers}
        if self._key:
            headers["Authorization"] = shared_key(self._account, self._key, url, headers)
        elif token := self._identity():
            headers["Authorization"] = f"Bearer {token}"
        return url, headers

    def _request(self, key: str, headers: dict[str, str]) -> Request:
        return self._signed(f"/{key}", "", headers)

    def _listing(self, prefix: str, delimited: bool, token: str) -> Request:
        given = {
            "restype": "container",
            "comp": "list",
            "prefix": prefix,
            "delimiter": "/" * delimited,
            "marker": token,
        }
        return self._signed(
            "", urlencode({name: each for name, each in given.items() if each}, quote_via=quote), {}
        )

    def _make_reader(self, identity: str, **common: Any) -> Any:
        from obstore.store import AzureStore

        # After a redirect obstore would pass a signed query on, as the Referer.
        if self._kind == "sas_token" or "encryption_key" in self._settings:
            return None
        found = {"access_key": base64.b64encode(self._key).decode()} if self._key else {"token": identity}
        return AzureStore(
            self._container,
            account_name=self._account or "none",
            endpoint=self.config["endpoint"],
            use_emulator=False,
            skip_signature=self._kind == "none",
            **{"credential_provider": lambda: {**found, "expires_at": None}, **common},
        )
