"""What went wrong with a request, and the remedy.

The libraries' messages quote addresses, settings and the server's answer, and any may hold secrets. So they
are only searched for known causes, and never passed on.
"""

from __future__ import annotations

import errno
import re

from .addresses import Address

_STATUS = re.compile(r"status(?: code)?: (\d{3})\b")
_CODE = re.compile(r"<Code>([A-Za-z]{1,60})</Code>")
_REGION = re.compile(r"<Region>([\w-]+)</Region>|The ([\w-]+) location constraint is incompatible")
_KEYS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
    "az": "Set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN, or run `az login`",
}
NETWORK = "Check the address, the endpoint and the network"
# What to look for, the errno, the cause and remedy, and whether it may pass.
_CAUSES = (
    (
        "CERTIFICATE_VERIFY|doesn't match",
        errno.EIO,
        "the server's certificate is not trusted. Set SSL_CERT_FILE",
        False,
    ),
    ("^Location|^InvalidURL", errno.EINVAL, f"that is no valid address. {NETWORK}", False),
    (
        "^ValueError Invalid header|^UnicodeEncodeError",
        errno.EINVAL,
        "a key, token or header holds a line break or a letter beyond ASCII. Remove it",
        False,
    ),
    ("WRONG_VERSION_NUMBER", errno.EIO, "the server does not speak https. Try http://", False),
    ("^ProxyError", errno.EIO, "the proxy failed. Check HTTPS_PROXY and NO_PROXY", True),
    (r"^NameResolution|Errno -\d", errno.EHOSTUNREACH, f"its host name was not found. {NETWORK}", True),
    ("Connection ?[Rr]efused", errno.ECONNREFUSED, f"the connection was refused. {NETWORK}", True),
    (
        r"^\w*Timeout|TimedOut|kind: Timeout",
        errno.ETIMEDOUT,
        f"the store did not answer in time. {NETWORK}",
        True,
    ),
)


class Failure(Exception):
    def __init__(self, number: int, reason: str, *, transient: bool = False, hopeless_at_first: bool = False):
        super().__init__(reason)
        self.number = number
        self.transient = transient
        # It passes only on a store that has answered before. Else the settings are probably wrong.
        self.hopeless_at_first = hopeless_at_first


class Refusal(Exception):
    """An answer that is not what was asked for. `wait` is its Retry-After, and `region` the bucket's."""

    def __init__(self, status: int, body: str, wait: float = 0, region: str = "") -> None:
        code, named = _CODE.search(body), _REGION.search(body)
        self.status, self.code, self.wait = status, code[1] if code else "", wait
        self.region = region or (named[1] or named[2] if named else "")
        super().__init__(f"the store answered {status} {self.code}".rstrip())

    @staticmethod
    def within(error: Exception) -> Refusal | None:
        """obstore tells of one only in its message."""
        status = _STATUS.search(str(error))
        return Refusal(int(status[1]), str(error)) if status else None

    @property
    def denies(self) -> bool:
        return self.status in (401, 403) or "Token" in self.code


class NoCredentials(Exception):
    """Its text is safe to show."""


def cut_short() -> Failure:
    return Failure(errno.EIO, "the answer was cut short. Check the network", transient=True)


def bad_setting(reason: str) -> Failure:
    return Failure(errno.EINVAL, f"{reason}. Check storage_options")


def _credentials_remedy(address: Address) -> str:
    if address.is_web:
        return "Check that the address is public, or that its signature has not expired"
    return (
        f"{_KEYS[address.scheme]}; or give the keys in storage_options, or for public data "
        "storage_options={'skip_signature': True}"
    )


def _refused(answer: Refusal, address: Address) -> Failure:
    if answer.code in ("NoSuchBucket", "ContainerNotFound"):
        return Failure(errno.ENOENT, f"there is no bucket {address.host!r}. Check its name and the endpoint")
    if answer.status == 404:
        return Failure(errno.ENOENT, "there is no such object. Check the address")
    if answer.denies:
        return Failure(errno.EACCES, f"{answer}. {_credentials_remedy(address)}")
    if answer.status in (408, 429) or answer.status >= 500 or answer.code == "RequestTimeout":
        return Failure(errno.EIO, f"{answer}. Try later, or with fewer ranks", transient=True)
    return Failure(errno.EIO, f"{answer}. Check the address, the region and storage_options")


def failure_of(error: Exception, address: Address) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, Refusal):
        return _refused(error, address)
    if isinstance(error, NoCredentials):
        reason = f"no valid credentials were found ({error}). {_credentials_remedy(address)}"
        return Failure(errno.EACCES, reason, transient=True, hopeless_at_first=True)
    text = f"{type(error).__name__} {str(error).replace(address.key or chr(0), '')}"
    for sign, number, reason, transient in _CAUSES:
        if re.search(sign, text):
            return Failure(number, reason, transient=transient, hopeless_at_first=number != errno.ETIMEDOUT)
    return Failure(errno.EIO, f"the connection broke ({type(error).__name__}). {NETWORK}", transient=True)
