"""make_ptx.py SOURCE INCLUDE_FOLDER OUTPUT LIBNVRTC: compiles the GPU kernels to PTX, in a C++ string.

Without arguments it prints where the NVRTC of the package index is, if that is installed.
"""

import ctypes
import sys
from pathlib import Path

OLDEST_ARCHITECTURE = 60
# NVRTC has no standard library, and knows memcpy and sqrt by itself.
HEADERS = {
    "cmath": "",
    "cstring": "",
    "cstdint": """
        #pragma once
        namespace std {
        using int32_t = int;
        using int64_t = long long;
        using uint8_t = unsigned char;
        using uint16_t = unsigned short;
        using uint32_t = unsigned;
        using uint64_t = unsigned long long;
        }
    """,
}


def strings(texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def fetched(nvrtc, program, what):
    size = ctypes.c_size_t()
    nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc[f"nvrtcGet{what}"](program, text)
    return text.value.decode()


def architecture(nvrtc):
    count = ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    supported = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(supported)
    return min(each for each in supported if each >= OLDEST_ARCHITECTURE)


def compiled(source, includes, library):
    for builtins in Path(library).resolve().parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))  # NVRTC looks for it by name alone.
    nvrtc, program = ctypes.CDLL(library), ctypes.c_void_p()
    headers = len(HEADERS), strings(HEADERS.values()), strings(HEADERS)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), Path(source).read_bytes(), b"entries.cu", *headers)
    # A fused multiply-add rounds once where the host rounds twice.
    options = ["--std=c++17", "--fmad=false", "--device-as-default-execution-space", f"-I{includes}"]
    options.append(f"--gpu-architecture=compute_{architecture(nvrtc)}")
    if nvrtc.nvrtcCompileProgram(program, len(options), strings(options)):
        sys.exit(fetched(nvrtc, program, "ProgramLog"))
    return fetched(nvrtc, program, "PTX")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        found = (each for path in sys.path for each in Path(path).glob("nvidia/cuda_nvrtc/lib/libnvrtc.so.*"))
        print(next(found, ""), end="")
    else:
        source, includes, output, library = sys.argv[1:]
        definition = (
            f'extern const char* const kernel_ptx = R"ptx({compiled(source, includes, library)})ptx";'
        )
        Path(output).write_text(f"namespace fastshard::cuda {{\n{definition}\n}}\n")
