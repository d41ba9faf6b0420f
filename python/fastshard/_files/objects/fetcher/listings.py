"""A page of a bucket's listing, as S3 and Google or as Azure write it."""

from __future__ import annotations

import errno
from datetime import datetime
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus
from xml.etree import ElementTree

from .failures import NETWORK, Failure
from .transport import time_of


class Listed(NamedTuple):
    key: str  # A folder's ends with a slash.
    size: int = 0
    tag: str = ""


class Page(NamedTuple):
    entries: list[Listed]
    token: str  # For the next page, if there is one.


def _fields(element: ElementTree.Element) -> dict[str, str]:
    return {child.tag.rpartition("}")[2]: child.text or "" for child in element.iter()}


def _iso_time(text: str) -> int:
    return int(datetime.fromisoformat(text[:19] + "+00:00").timestamp()) if text else 0


def _s3_page(root: ElementTree.Element) -> Page:
    decoded = unquote_plus if root.findtext("{*}EncodingType") == "url" else str
    entries = [
        Listed(
            decoded(it["Key"]),
            int(it["Size"]),
            it.get("ETag") or str(_iso_time(it.get("LastModified", "")) or ""),
        )
        for it in map(_fields, root.iterfind("{*}Contents"))
    ]
    entries += [Listed(decoded(each.text or "")) for each in root.iterfind("{*}CommonPrefixes/{*}Prefix")]
    token = root.findtext("{*}NextContinuationToken") or ""
    if not token and root.findtext("{*}IsTruncated") == "true":
        raise Failure(errno.ENOTSUP, "the store lists only a part, as it lacks ListObjectsV2. Name each file")
    return Page(entries, token)


def _azure_page(root: ElementTree.Element) -> Page:
    entries = []
    for element in root.iterfind("Blobs/*"):
        it = _fields(element)
        name = it["Name"] if element.find("Name[@Encoded='true']") is None else unquote(it["Name"])
        if element.tag == "BlobPrefix":
            entries.append(Listed(name))
        elif it.get("ResourceType") == "directory":
            entries.append(Listed(name + "/"))
        else:
            tag = it.get("Etag") or str(int(time_of(it.get("Last-Modified"))) or "")
            entries.append(Listed(name, int(it["Content-Length"]), tag))
    return Page(entries, root.findtext("NextMarker") or "")


def parse_page(body: bytes) -> Page:
    try:
        root = ElementTree.fromstring(body)
        return {"ListBucketResult": _s3_page, "EnumerationResults": _azure_page}[root.tag.rpartition("}")[2]](
            root
        )
    except (ElementTree.ParseError, KeyError, ValueError):
        raise Failure(errno.EIO, f"the answer is no listing. {NETWORK}") from None
