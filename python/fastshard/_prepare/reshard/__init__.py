"""The steps of `fastshard reshard`: read, convert, shuffle, write."""
