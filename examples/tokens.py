"""Language-model batches from headerless uint16 token files: int64 inputs, and targets one token later.

python examples/tokens.py ['tokens/train_*.bin']

Without an argument it makes two small files of its own.
"""

import sys
import tempfile

import numpy as np

import fastshard as fs

CONTEXT = 1024


def main(source):
    # Windows overlap by one token, so no token falls between two samples' targets.
    data = fs.Dataset(
        source,
        fields=(fs.Field(steps=slice(0, -1), dtype="int64"), fs.Field(steps=slice(1, None), dtype="int64")),
        raw_dtype="uint16",
        window=CONTEXT + 1,
        stride=CONTEXT,
    )
    loader = fs.DataLoader(data, batch_size=16, shuffle=True)
    inputs, targets = next(iter(loader))
    print(f"{len(data)} windows in {len(loader)} batches of {tuple(inputs.shape)} {inputs.dtype}")
    print("inputs: ", inputs[0, :6].tolist())
    print("targets:", targets[0, :6].tolist())


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            for shard in range(2):
                np.random.default_rng(shard).integers(50257, size=50_000, dtype="uint16").tofile(
                    f"{folder}/{shard}.bin"
                )
            main(folder)
