"""Tables: Arrow, Parquet and what Hugging Face makes of them. Each column is a named array.

A column's values lie end to end, in runs that are its record batches or row groups. Those that are stored as
plain numbers are read in place. Any other run is a chunk, which pyarrow decodes.
"""
