"""One script for each contender. Each defines:

- `choices(job, cpus)`: for each setting, the values worth trying, the likeliest first;
- `batches(job, folder, **settings)`: an endless generator of shuffled batches, each a sequence of tensors;
- `convert(job, folder)`, if it has a format of its own: writes that from the job's shards.
"""
