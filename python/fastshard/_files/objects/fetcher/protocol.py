"""What passes between the fetcher and its clients. cpp/fastshard/files/remote.cpp is one of them.

A request is one message, with a socket attached for the answer:

    read OFFSET SIZE TOTAL VERSION ADDRESS   SIZE bytes, if the object still has that version and size
    probe SIZE ADDRESS                       a JSON line [total, version], then up to SIZE first bytes
    list ADDRESS/, tree ADDRESS/             JSON lines [path within, total, version]; null for a folder

The answer is a series of frames, each a kind, a size and that many bytes. The kind of an error is its errno,
negated. All answers but those to `read` close with END.
"""

import struct

FRAME = struct.Struct("=ii")
DATA, RETRY, END = 0, 1, 2
MAX_REQUEST_BYTES = 1 << 15
