"""The order of samples, and a loader's position in it."""
