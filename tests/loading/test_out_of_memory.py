import subprocess
import sys

SCRIPT = """
import resource
import numpy as np
import fastshard as fs

data = fs.Dataset(np.broadcast_to(np.float32(1), (2**15, 2**20)))
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**33, resource.getrlimit(resource.RLIMIT_AS)[1]))
for use in (lambda: list(fs.DataLoader(data, 2**13, memory="1000GiB")), lambda: data[range(2**14)]):
    try:
        use()
    except MemoryError as error:
        print(error)
print(next(iter(fs.DataLoader(data, 2))).sum().item())
"""


def test_the_error_says_what_how_much_and_the_remedy():
    batch, samples, smaller = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).splitlines()
    assert "32.0 GiB for a batch of 8192 samples of float32 (1048576,)" in batch
    assert "Lower batch_size" in batch
    assert "64.0 GiB for 16384 samples" in samples
    assert float(smaller) == 2**21
