"""The process that makes the requests to object stores. It imports nothing from fastshard, to start quickly.

obstore hangs in a forked child and cannot be interrupted, and each request needs Python's lock. In a process
of its own none of that reaches the training loop.
"""
