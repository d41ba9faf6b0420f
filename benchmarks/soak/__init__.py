"""Random datasets and loaders, checked against NumPy for as long as asked. Run by scripts/soak."""
