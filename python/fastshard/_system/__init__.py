"""The machine and the job: CPUs, memory, GPUs, launchers and ranks."""
