"""The one place that compares what files declare, and decides: take it, turn it, or refuse it.

docs/meaning.md states the rules. Nothing here knows a format.
"""
