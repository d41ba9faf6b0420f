"""Tar and zip files, whose members have paths as if the archive were a folder."""

from .archive import Archive, Member
from .known import archive_at, index_ahead, split_member

__all__ = ["Archive", "Member", "archive_at", "index_ahead", "split_member"]
