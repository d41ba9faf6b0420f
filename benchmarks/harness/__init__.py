"""What the benchmark commands share: workloads, their reference, the copy limit and the measuring code."""
