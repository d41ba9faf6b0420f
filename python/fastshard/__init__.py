"""An exact, resumable PyTorch data loader for .npy shards."""
