"""What runs in a worker, beside the user's code."""
