"""Options that several commands share, and their translation into `Dataset` arguments."""

from __future__ import annotations

import argparse
import glob
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

from ..._base.arguments import warn
from ..._base.errors import FormatError
from ..._base.sizes import parse_size
from ..._data.fields import Field
from ..._data.samples import Samples
from ..._data.sequences import Sequences
from ..._files.meaning.request import RULES, Request, to_orient, to_spacing
from ..._files.paths import without_secrets
from ..._files.raw import RawOptions
from ..._prepare.survey import Survey
from .output import UsageError, progress
from .transforms import is_static

_NAMED = re.compile(r"([\w.-]+)=(.+)", re.DOTALL)
_KINDS_OF_SEQUENCES = (
    "own; ends=, starts=, lengths=, ids= or time= and an array's name; or after= or before= and [ARRAY:]TOKEN"
)


class UnevenOnGrid(FormatError):
    """Of rows that are stored in one shape."""


def size(text: str) -> int:
    """An argparse type for `4GiB`."""
    try:
        return parse_size(text, "the value")
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def positive(text: str) -> int:
    """An argparse type for counts."""
    if not text.isdecimal() or not 0 < int(text) < 2**63:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def seed(text: str) -> int:
    """An argparse type for seeds."""
    return 0 if text == "0" else positive(text)


def _axis(text: str) -> int | str | None:
    return None if text.lower() == "none" else int(text) if re.fullmatch(r"-?\d+", text) else text


def _entry(text: str) -> tuple[str, Any]:
    dimension, _, value = text.partition("=")
    if not (dimension and value) or value.count("..") > 2:
        raise argparse.ArgumentTypeError(
            f"expected DIMENSION=VALUE, =A,B,C or =FROM..TO[..STEP]; got {text!r}"
        )
    if ".." in value:
        start, stop, step = [*value.split(".."), ""][:3]
        return dimension, slice(start or None, stop or None, int(step) if step else None)
    return dimension, [each for each in value.split(",") if each] if "," in value else value


def _shape(text: str) -> tuple[int, ...]:
    return tuple(positive(extent) for extent in re.split(r"[\s,x]+", text.strip("()[] ")) if extent)


def _offset(text: str) -> int:
    return 0 if text == "0" else size(text)


def add_source_arguments(
    parser: argparse.ArgumentParser, *, required: bool = True, layout: bool = True
) -> None:
    parser.add_argument(
        "source",
        nargs="+" if required else "*",
        metavar="SOURCE",
        help="a file, folder or glob, here or at an address such as s3://BUCKET/; "
        "or NAME=PATH for each of several row-aligned arrays",
    )
    group = parser.add_argument_group("how SOURCE is stored")
    if layout:
        group.add_argument(
            "--layout",
            action="append",
            metavar="[NAME=]AXES",
            help="the axes of a row, such as CHW or HWC; repeat with NAME= for named arrays",
        )
    group.add_argument(
        "--sample-axis",
        type=_axis,
        default=0,
        metavar="AXIS",
        help="the rows' axis, by number or name (default 0), or 'none' when each file is one sample",
    )
    group.add_argument(
        "--select",
        type=_entry,
        action="append",
        metavar="DIMENSION=VALUES",
        help="keep these coordinates, as in time=1979..2018 or level=500,850; may be repeated",
    )
    for option, value, meaning in (
        ("--raw-dtype", "TYPE", "the type of headerless files, or bfloat16"),
        ("--raw-shape", "SHAPE", "the row shape of headerless files, such as 4,64,64"),
        ("--raw-offset", "BYTES", "what to skip at the start of each headerless file"),
    ):
        group.add_argument(option, action="append", metavar=f"[NAME=]{value}", help=meaning)
    group.add_argument(
        "--storage-option",
        action="append",
        metavar="KEY=VALUE",
        help="a setting for an object store, such as region=eu-west-1; keep keys in the environment",
    )
    group.add_argument(
        "--no-unpack",
        dest="unpack",
        action="store_false",
        help="keep the stored values, unscaled and unmasked",
    )
    group.add_argument(
        "--as-stored",
        action="append",
        choices=(*RULES, "all"),
        metavar="RULE",
        help=f"turn off a rule for what files declare: {', '.join(RULES)} or all; may be repeated",
    )


def _lengths(text: str) -> tuple[float, ...] | None:
    try:
        return to_spacing([float(word) for word in re.split(r"[\s,x]+", text.strip("()[] "))])
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected one to three positive lengths, got {text!r}") from None


def _directions(text: str) -> str | None:
    try:
        return to_orient(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _hops(text: str) -> dict[str, int]:
    pairs = [word.strip().rpartition("=") for word in text.split(",")]
    if not all(name.strip() and count.strip().isdecimal() for name, _, count in pairs):
        raise argparse.ArgumentTypeError(f"expected names and numbers, as in mel=256, got {text!r}")
    return {name.strip(): int(count) for name, _, count in pairs}


def add_grid_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("resolutions and spacings")
    group.add_argument("--grid", metavar="NAME", help="take the ground of this array from all the others")
    group.add_argument(
        "--hop", type=_hops, metavar="NAME=N", help="with --grid, the samples between an array's frames"
    )
    group.add_argument(
        "--spacing", type=_lengths, metavar="LENGTHS", help="resample to voxels of this size, as in 1.5,1.5,2"
    )
    group.add_argument("--orient", type=_directions, metavar="AXES", help="turn volumes so, as in RAS")


def grid_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Those that were given."""
    names = ("grid", "hop", "spacing", "orient")
    return {name: value for name in names if (value := getattr(args, name, None))}


def _split_name(word: str) -> tuple[str | None, str]:
    match = _NAMED.fullmatch(word)
    # Partitioned folders are called `year=2020`, so a path that exists wins over a name.
    # Older Pythons match `a/**` also where there is no `a`.
    if match is None or os.path.lexists(word) or any(map(os.path.lexists, glob.iglob(word, recursive=True))):
        return None, word
    return match[1], match[2]


def source_from(words: Sequence[str]) -> list[str] | dict[str, list[str]]:
    pairs = [_split_name(word) for word in words]
    named: dict[str, list[str]] = {}
    for name, word in pairs:
        if name is not None:
            named.setdefault(name, []).append(word)
    unnamed = [word for name, word in pairs if name is None]
    if named and unnamed:
        shown = without_secrets(unnamed[0])
        raise UsageError(f"{shown} has no name but {next(iter(named))}= has; name every SOURCE or none")
    return named or unnamed


def per_array(words: Sequence[str] | None, option: str, parse: Callable[[str], Any] = str) -> Any:
    """The value of a repeatable `[NAME=]VALUE` option: None, one for all arrays, or a dict by name."""
    if not words:
        return None
    pairs = [word.rpartition("=") for word in words]
    try:
        if all(name for name, _, _ in pairs):
            return {name: parse(value) for name, _, value in pairs}
        if len(words) == 1:
            return parse(words[0])
    except (argparse.ArgumentTypeError, ValueError) as error:
        raise UsageError(f"{option}: {error}") from None
    raise UsageError(f"give {option} once, or as NAME=VALUE for each array; got {' '.join(words)}")


def _raw_arguments(args: argparse.Namespace) -> dict[str, Any]:
    return {
        "raw_dtype": per_array(args.raw_dtype, "--raw-dtype"),
        "raw_shape": per_array(args.raw_shape, "--raw-shape", _shape),
        "raw_offset": per_array(args.raw_offset, "--raw-offset", _offset),
    }


def raw_options(args: argparse.Namespace) -> RawOptions:
    return RawOptions(**_raw_arguments(args), sample_axis=args.sample_axis)


def _as_stored(args: argparse.Namespace) -> frozenset[str]:
    return frozenset(RULES if "all" in (args.as_stored or ()) else args.as_stored or ())


def request_of(args: argparse.Namespace) -> Request:
    """For plain fields of the arrays that `--array` names, or of all."""
    return Request(
        names=tuple(args.array) if args.array else None,
        sample_axis=args.sample_axis,
        layout=per_array(getattr(args, "layout", None), "--layout"),
        unpack=args.unpack,
        as_stored=_as_stored(args),
        select=dict(args.select or ()) or None,
        **{name: value for name, value in grid_arguments(args).items() if name != "hop"},
    )


def dataset_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments of `Dataset` that `add_source_arguments` collected, `source` included."""
    return {
        "source": source_from(args.source),
        "layout": per_array(getattr(args, "layout", None), "--layout"),
        "sample_axis": args.sample_axis,
        "unpack": args.unpack,
        "as_stored": _as_stored(args),
        "select": dict(args.select or ()),
        **grid_arguments(args),
        **_raw_arguments(args),
    }


def survey(args: argparse.Namespace) -> Survey:
    """SOURCE's files, with their headers read."""
    found = Survey(source_from(args.source), raw_options(args), unpack=args.unpack)
    with progress("headers", len(found.files), "file") as bar:
        found.read_headers(bar.update)
    return found


def add_array_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--array", action="append", metavar="NAME", help="use only this array or variable; may be repeated"
    )


def _sequences(text: str) -> Sequences:
    kind, _, value = text.partition("=")
    try:
        if kind in ("after", "before"):
            array, _, token = value.rpartition(":")
            return Sequences(**{kind: int(token)}, array=array or None)  # type: ignore[arg-type]
        if text == "own" or (value and kind in ("ends", "starts", "lengths", "ids", "time")):
            return Sequences(**({kind: value} if value else {}))  # type: ignore[arg-type]
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected {_KINDS_OF_SEQUENCES}; got {text!r}")


def add_sequences_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sequences",
        type=_sequences,
        metavar="KIND",
        help=f"divide the rows into episodes or documents: {_KINDS_OF_SEQUENCES}",
    )


def chosen_fields(args: argparse.Namespace) -> dict[str, Field] | None:
    settings = getattr(args, "field", ())
    return {name: Field(name, static=is_static(settings, name)) for name in args.array or ()} or None


def in_flags(message: str) -> str:
    """With the options that stand for the arguments which it advises."""
    message = message.replace("ass sample_axis=None", "ass --sample-axis none")
    return re.sub(
        r"(?<=ass )(as_stored|sample_axis)='(\w+)'", lambda m: f"--{m[1].replace('_', '-')} {m[2]}", message
    )


def open_samples(args: argparse.Namespace, **options: Any) -> Samples:
    """The stored rows of the arrays that `--array` names, or of all."""
    try:
        chosen = {"fields": chosen_fields(args), "sequences": getattr(args, "sequences", None)}
        return Samples(**{**chosen, **dataset_arguments(args), **options})
    except ValueError as error:
        message = re.sub(r"(?<=out with )fields", "--array for each of the others", str(error))
        message = re.sub(r"(?<=as in )fields=Field\((.*)\)", r"--array \1", message)
        error.args = (in_flags(message),)
        raise


def open_even(args: argparse.Namespace, **options: Any) -> Samples:
    """The same, unless the files' rows differ in shape. Unless they are pictures, those may be huge."""
    return require_even(open_samples(args, **options))


def require_even(samples: Samples) -> Samples:
    if samples.varies and samples.sequences is None and not samples.has_pictures:
        uneven = (samples.shards.find(name, "--array")["uneven"] for name in samples.arrays_read())
        if reason := next(filter(None, uneven), ""):
            raise FormatError(f"{reason}. Narrow SOURCE, or name the axes with --layout.")
        raise UnevenOnGrid("On that grid or spacing the samples differ in shape. Narrow SOURCE.")
    return samples


def warn_of_doubtful_layouts(args: argparse.Namespace, samples: Samples) -> None:
    for _, shape in samples.types:
        if not args.layout and len(shape) == 3 and None not in shape and shape[2] <= 4 < shape[0]:
            warn(f"rows of shape {shape} are taken to be CHW; if channels come last, give --layout HWC")
