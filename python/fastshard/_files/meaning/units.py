"""Units, however they are spelt."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import Counter
from fractions import Fraction
from typing import Any

_SPELLINGS = {
    "K": "k kelvin kelvins degk degreek degreesk degreekelvin degreeskelvin",
    "degC": "c celsius celcius centigrade degc degreec degreesc degreecelsius degreescelsius °c oc",
    "degF": "f fahrenheit degf degreef degreesf degreefahrenheit degreesfahrenheit °f",
    "m": "meter meters metre metres gpm",
    "g": "gram grams",
    "s": "sec secs second seconds",
    "min": "minute minutes mins",
    "h": "hr hrs hour hours",
    "d": "day days",
    "week": "weeks",
    "yr": "year years",
    "Pa": "pa pascal pascals",
    "hPa": "hpa mb",
    "um": "micron microns",
    "J": "j joule joules",
    "N": "newton newtons",
    "W": "w watt watts",
    "mol": "mole moles",
    "bar": "bars",
    "kt": "kts kn knot knots",
    "dB": "db decibel decibels",
    "%": "percent pct",
    "ppm": "ppmv",
    "ppb": "ppbv",
    "degrees": "deg degree °",
    "1": "none dimensionless unitless fraction ~",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_PREFIXES = {
    word: Fraction(10) ** power
    for words, power in {
        "n nano": -9,
        "u \u03bc micro": -6,
        "m milli": -3,
        "c centi": -2,
        "h hecto": 2,
        "k kilo": 3,
        "M mega": 6,
    }.items()
    for word in words.split()
}
DAY = 86400
# Each is so many times a product of powers of metres, grams, seconds and moles.
_DEFINED: dict[str, tuple[int, dict[str, int]]] = {
    **{base: (1, {base: 1}) for base in ("m", "g", "s", "mol")},
    "min": (60, {"s": 1}),
    "h": (3600, {"s": 1}),
    "d": (DAY, {"s": 1}),
    "week": (7 * DAY, {"s": 1}),
    "N": (10**3, {"g": 1, "m": 1, "s": -2}),
    "J": (10**3, {"g": 1, "m": 2, "s": -2}),
    "W": (10**3, {"g": 1, "m": 2, "s": -3}),
    "Pa": (10**3, {"g": 1, "m": -1, "s": -2}),
    "bar": (10**8, {"g": 1, "m": -1, "s": -2}),
}
_TERM = re.compile(
    r"(/?)\s*(?:(\()|(\)|[^\s\d/()*^.+-]+|\d[\d.]*(?:[eE][+-]?\d\d?)?)(?:\*\*|\^)?([+-]?\d\d?)?)"
)
_Measure = tuple[Fraction, dict[str, int], frozenset[str]]  # The last are the bases of a pure ratio.


def _of_word(word: str) -> tuple[Any, dict[str, int]]:
    if re.fullmatch(r"\d+\.?\d*(?:[eE][+-]?\d+)?", word):
        return Fraction(word), {}
    if (symbol := _SYMBOLS.get(word.lower(), word)) in _DEFINED:
        return _DEFINED[symbol]
    for prefix, size in _PREFIXES.items():
        start, rest = symbol[: len(prefix)], symbol[len(prefix) :]
        base = _SYMBOLS.get(rest.lower(), rest)
        if (start.lower() if len(prefix) > 1 else start) == prefix and base in _DEFINED:
            return size * _DEFINED[base][0], _DEFINED[base][1]
    # Only a leading M says something by its case: it is mega, and not milli.
    if symbol.lower() != word and symbol == word and not re.fullmatch("M..?", word):
        return _of_word(word.lower())
    return 1, {} if symbol == "1" else {symbol: 1}


@functools.lru_cache(256)
def _measure(units: str) -> _Measure:
    """So that `m/s`, `m s-1` and `meters s**-1` are one, and `J kg-1` is `m2 s-2`."""
    text = unicodedata.normalize("NFKC", units.replace("º", "°")).replace("\u2212", "-").replace("·", " ")
    text = re.sub(r"\(0 ?- ?1\)| of water equivalent", "", text.replace(" per ", "/"))
    text = re.sub(r"(?i)(\bdeg(?:rees?)?|°)[ _.]+(?=[kcf])", r"\1", text)
    text = re.sub(r"(?<![^\W\d])(m(?=s\^?-)|(?:W|J|kg)(?=m\^?-))", r"\1 ", text)  # As in ms-1 and Wm-2.
    text = re.sub(r"(?i)\bdegrees?_?(?:(n)(?:orth)?|(e)(?:ast)?)\b", r"degrees_\1\2", text)
    terms: list[tuple[str, int]] = []
    opened: list[tuple[int, int]] = []  # Where each bracket starts, and its sign.
    for divides, bracket, word, power in _TERM.findall(text):
        sign = -1 if divides else 1
        if bracket:
            opened.append((len(terms), sign))
        elif word != ")":
            terms.append((word, sign * int(power or 1)))
        elif opened:
            start, sign = opened.pop()
            terms[start:] = [
                (each, max(-99, min(99, own * sign * int(power or 1)))) for each, own in terms[start:]
            ]
    size = Fraction(1)
    powers: Counter[str] = Counter()
    for word, exponent in terms:
        factor, bases = _of_word(word)
        size *= Fraction(factor or 1) ** exponent
        powers.update({base: each * exponent for base, each in bases.items()})
    left = {base: power for base, power in powers.items() if power}
    return size, left, frozenset(() if left else powers)


def is_stated(units: str) -> bool:
    return units.lower() not in ("", "unknown", "undefined", "n/a", "na", "?")


def are_same(first: str, second: str) -> bool:
    if first == second or " since " in first + second:
        return first == second
    ours, theirs = _measure(first), _measure(second)
    # A ratio of masses is none of moles, and a bare 1 may be either.
    return ours[:2] == theirs[:2] and (ours[2] == theirs[2] or not (ours[2] and theirs[2]))


def ratio(ours: str, theirs: str) -> float:
    """How many of ours make one of theirs. 1 unless both measure the same kind of thing."""
    (size, powers, _), (own_size, own_powers, _) = _measure(ours), _measure(theirs)
    return float(own_size / size) if powers and powers == own_powers else 1.0


def is_length(units: str) -> bool:
    return _measure(units)[1] == {"m": 1}


def is_pressure(units: str) -> bool:
    return _measure(units)[1] == _DEFINED["Pa"][1]


def seconds_in(units: str) -> Fraction | None:
    """The length of a unit of time, with or without an origin. Months have none."""
    size, powers, _ = _measure(units.partition(" since ")[0].lower())
    return size if powers == {"s": 1} else None
