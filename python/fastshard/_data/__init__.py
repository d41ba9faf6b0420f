"""Datasets, and what makes a sample of them."""
