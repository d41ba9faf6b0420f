"""The one exception that fastshard adds to Python's own."""


class FormatError(ValueError):
    """A file is malformed, or holds something that fastshard cannot read."""

    __module__ = "fastshard"
