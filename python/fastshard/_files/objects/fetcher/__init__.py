"""The process that makes the requests to object stores. It imports nothing from fastshard, to start quickly.

obstore hangs in a forked child, cannot be interrupted, and needs Python's lock for each request. In a process
of its own none of that reaches the training loop.
"""
