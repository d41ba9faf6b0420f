"""The command line, with its doctor and benchmark."""
