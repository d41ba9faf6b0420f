"""Check that the LibTorch example, given as the argument, learns and gets Python's batches bit for bit."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import fastshard as fs

sys.path.append(str(Path(__file__).parents[3] / "examples"))
from speckle import make_shards, open_shards

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    make_shards(folder, samples=203, size=16)
    command = [sys.argv[1], "--dump", folder / "batches", *sorted(folder.glob("*.npy"))]
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", subprocess.check_output(command, text=True))]
    assert losses[0] > losses[1] > losses[2], losses

    loader = fs.DataLoader(open_shards(folder), batch_size=20, shuffle=True, seed=7, augment="d4")
    expected = b"".join(tensor.numpy().tobytes() for _ in range(3) for batch in loader for tensor in batch)
    assert len(expected) == 3 * 203 * 4 * 16 * 16 * 4
    assert (folder / "batches").read_bytes() == expected, "The batches of C++ and Python differ."
    print(f"LibTorch's {3 * len(loader)} batches equal Python's, and the loss fell: {losses}")
