"""The loaders: from a plan to tensors in the training loop."""
