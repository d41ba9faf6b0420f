"""Errors, argument checks and small helpers."""
