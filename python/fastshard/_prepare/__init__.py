"""Writing, converting and summarising data."""
