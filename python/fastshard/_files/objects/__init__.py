"""Objects in S3, Google Cloud Storage and Azure, and on web servers. docs/cloud.md states the rules."""

from .sessions import Session, Variants, active_session, in_parallel, session

__all__ = ["Session", "Variants", "active_session", "in_parallel", "session"]
