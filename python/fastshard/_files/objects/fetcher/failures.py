"""What went wrong with a request, and the remedy.

obstore's messages quote addresses and the server's answer, and either may hold secrets. So they are only
searched for known causes, and never passed on.
"""

from __future__ import annotations

import errno
import re
from typing import NamedTuple

from .addresses import Address

_STATUS = re.compile(r"status(?: code)?: (\d{3})\b")
_CODE = re.compile(r"<Code>([A-Za-z]{1,60})</Code>")
_OF_CREDENTIALS = re.compile(
    r"latest/api/token|security-credentials|computeMetadata|oauth2/(v2\.0/)?token|TokenRequest|AssumeRole"
)
_KEYS = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
    "az": "Set AZURE_STORAGE_ACCOUNT_NAME, with AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN",
}
_NETWORK = "Check the address, the endpoint and the network"
# What to look for, the errno, the cause and remedy, and whether it may pass.
_CAUSES = (
    ("BareRedirect", errno.EINVAL, "the bucket is in another region. Set AWS_REGION to that one", False),
    ("InvalidCertificate", errno.EIO, "the server's certificate is not trusted. Set SSL_CERT_FILE", False),
    ("BadScheme", errno.EINVAL, "it leads to plain http. Set client_options={'allow_http': True}", False),
    ("EmptySegment|BadSegment", errno.EINVAL, "a key has '//', '..' or a control code. Rename it", False),
    ("InvalidListResponse", errno.EIO, f"the answer is no listing. {_NETWORK}", False),
    ("MissingContentLength", errno.EIO, "the server gives no size. Download the file", False),
    ("dns error", errno.EHOSTUNREACH, f"its host name was not found. {_NETWORK}", True),
    ("ConnectionRefused", errno.ECONNREFUSED, f"the connection was refused. {_NETWORK}", True),
    ("TimedOut|kind: Timeout", errno.ETIMEDOUT, f"the store did not answer in time. {_NETWORK}", True),
)


class Failure(Exception):
    def __init__(self, number: int, reason: str, *, transient: bool = False, hopeless_at_first: bool = False):
        super().__init__(reason)
        self.number = number
        self.transient = transient
        # It passes only on a store that has answered before. Else the settings are probably wrong.
        self.hopeless_at_first = hopeless_at_first


class Answered(NamedTuple):
    status: int | None
    code: str | None

    @staticmethod
    def of(error: Exception) -> Answered:
        status, code = _STATUS.search(str(error)), _CODE.search(str(error))
        return Answered(int(status[1]) if status else None, code[1] if code else None)

    def __str__(self) -> str:
        return f"the store answered {self.status}" + (f" {self.code}" if self.code else "")


def ignores_range(error: Exception) -> bool:
    return re.search("NotPartial|RangeNotSupported|UnexpectedRange|NoContentRange", str(error)) is not None


def credentials_remedy(address: Address) -> str:
    if address.is_web:
        return "Check that the address is public, or that its signature has not expired"
    return (
        f"{_KEYS[address.scheme]}; or give the keys in storage_options, or for public data "
        "storage_options={'skip_signature': True}"
    )


def _refusal(answer: Answered, address: Address) -> Failure:
    if answer.code in ("NoSuchBucket", "ContainerNotFound"):
        return Failure(errno.ENOENT, f"there is no bucket {address.host!r}. Check its name and the endpoint")
    if answer.status == 404:
        return Failure(errno.ENOENT, "there is no such object. Check the address")
    if answer.status in (401, 403) or "Token" in (answer.code or ""):
        return Failure(errno.EACCES, f"{answer}. {credentials_remedy(address)}")
    if answer.status in (408, 429) or (answer.status or 0) >= 500 or answer.code == "RequestTimeout":
        return Failure(errno.EIO, f"{answer}. Try later, or with fewer ranks", transient=True)
    return Failure(errno.EIO, f"{answer}. Check the address, the region and storage_options")


def failure_of(error: Exception, address: Address) -> Failure:
    if isinstance(error, Failure):
        return error
    text, answer = str(error), Answered.of(error)
    if _OF_CREDENTIALS.search(text.replace(address.key or "\0", "")):
        reason = f"no valid credentials were found. {credentials_remedy(address)}"
        return Failure(errno.EACCES, reason, transient=True, hopeless_at_first=True)
    if answer.status is not None:
        return _refusal(answer, address)
    for sign, number, reason, transient in _CAUSES:
        if re.search(sign, text):
            return Failure(number, reason, transient=transient, hopeless_at_first=number != errno.ETIMEDOUT)
    return Failure(errno.EIO, f"the connection broke ({type(error).__name__}). {_NETWORK}", transient=True)
