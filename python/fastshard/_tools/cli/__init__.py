"""The `fastshard` command.

Each command is a module with `add_arguments(parser)` and `run(args) -> int`, whose docstring is its
`--help`. Only the chosen one is imported, so that no command pays for another's dependencies.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from ... import __version__
from ..._files.objects import Session
from .output import UsageError, complain

_COMMANDS = {
    "inspect": "show the shapes, types and row counts of files, and which ones are odd",
    "verify": "check the sizes and checksums of files",
    "stats": "compute each channel's mean, deviation and range",
    "preview": "draw samples on a PNG contact sheet",
    "reshard": "rewrite any readable source as even shards, optionally shuffled",
    "stage": "fill a node-local cache ahead of a job",
    "doctor": "examine this node and suggest loader arguments",
    "bench": "emulate a training job and report accelerator utilisation",
}

_EPILOG = """\
Run `fastshard COMMAND --help` for a command's options.
Exit status: 0 success, 1 a failure or a failed check, 2 a wrong command line, 128+N stopped by signal N.
Set FASTSHARD_TRACEBACK=1 to see where an error came from."""
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf|nan)", re.IGNORECASE)


class _Terminated(BaseException):
    """SIGTERM, which is how schedulers end a job, unwinding the stack as Ctrl-C does."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _choose_command(argv: Sequence[str]) -> str:
    parser = argparse.ArgumentParser(
        prog="fastshard",
        description="Check, summarise, convert and benchmark datasets of arrays.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"fastshard {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands")
    for name, summary in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    if not argv:
        parser.exit(2, parser.format_help())
    command = parser.parse_args(argv[:1]).command
    if command is None:
        parser.error("expected a COMMAND")
    return str(command)


def _with_negative_values(argv: Sequence[str]) -> list[str]:
    """argparse takes `-3.4e38` and `-inf` for options, unless `=` joins them to theirs."""
    words: list[str] = []
    for word in argv:
        if words[-1:] == ["--nodata"] and _NEGATIVE_NUMBER.match(word):
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words


def _storage_options(words: Sequence[str]) -> dict[str, Any]:
    """`client_options.timeout=60s` is a key within a key."""
    options: dict[str, Any] = {}
    for word in words:
        key, equals, value = word.partition("=")
        outer, _, inner = key.rpartition(".")
        within = options.setdefault(outer, {}) if outer else options
        if not (equals and inner and isinstance(within, dict)):
            raise UsageError("--storage-option takes KEY=VALUE, such as region=eu-west-1")
        within[inner] = value
    return options


def _run(command: str, argv: Sequence[str]) -> int:
    module = importlib.import_module(f".{command}", __name__)
    parser = argparse.ArgumentParser(
        prog=f"fastshard {command}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,  # An abbreviation in a job script would break when an option is added.
    )
    module.add_arguments(parser)
    args = parser.parse_intermixed_args(_with_negative_values(argv))
    with Session(_storage_options(getattr(args, "storage_option", None) or ())).active():
        return int(module.run(args))


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return error.strerror if error.filename is None else f"{error.filename}: {error.strerror}"
    if isinstance(error, (OSError, ValueError, TypeError, ImportError, MemoryError, Warning)):
        return str(error) or type(error).__name__
    return f"{type(error).__name__}: {error} (set FASTSHARD_TRACEBACK=1 to see where)"


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # Closed by the caller. Its number must not go to a file of data.
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
        elif name == "stdout" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _drop_unwritable_output() -> None:
    """Python flushes once more at exit, which must not fail too."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with contextlib.suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    command = ""
    _prepare_streams()
    previous_handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        command = _choose_command(argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(command, f"warning: {message}")
            status = _run(command, argv[1:])
        sys.stdout.flush()  # A report that could not be written is a failure.
        return status
    except KeyboardInterrupt:
        complain(command, "interrupted")
        return 128 + signal.SIGINT
    except _Terminated:
        complain(command, "terminated")
        return 128 + signal.SIGTERM
    except BrokenPipeError:  # The reader (`head`, say) has left.
        return 128 + signal.SIGPIPE
    except Exception as error:
        if os.environ.get("FASTSHARD_TRACEBACK"):
            raise
        complain(command, f"error: {_describe(error)}")
        return 2 if isinstance(error, UsageError) else 1
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        _drop_unwritable_output()
