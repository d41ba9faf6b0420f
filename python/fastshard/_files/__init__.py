"""From a source to its files, and how they are read."""
