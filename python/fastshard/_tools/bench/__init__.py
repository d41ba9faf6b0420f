"""`fastshard bench`: training emulated as the DLIO benchmark emulates it, with a real loader."""
