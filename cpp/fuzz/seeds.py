"""Writes the fuzzers' first inputs, the forms that the tests read, to FOLDER/npy and FOLDER/npz."""

import sys
import zipfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from npy_forms import DATA, READABLE, REFUSED, header, npy

RECORDS = "[(('title', 'a'), '>i2', (2,)), ('', '|V1'), ('\\xe9\\u6e29', [('b', '|u1'), ('c', '<f2')], 1)]"


def main(folder):
    forms = [npy(header(RECORDS, "(3,)"), DATA), *READABLE.values(), *(form for form, _ in REFUSED.values())]
    for kind in ("npy", "npz"):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    usual_limit = zipfile.ZIP64_LIMIT
    for number, form in enumerate(forms):
        (folder / "npy" / str(number)).write_bytes(form)
        zipfile.ZIP64_LIMIT = usual_limit if number % 3 else 0
        method = zipfile.ZIP_DEFLATED if number % 2 else zipfile.ZIP_STORED
        with zipfile.ZipFile(folder / "npz" / str(number), "w", method) as archive:
            archive.writestr("x.npy", form)
            archive.writestr("y.npy", forms[0])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
