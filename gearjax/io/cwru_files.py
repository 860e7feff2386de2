"""The rates and sensor names that the MATLAB files of CWRU's Bearing Data Center do not store."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gearjax.errors import InputError

_VARIABLE = re.compile(r"X(\d+)_(DE|FE|BA)_time")
# The first and last number of each series. The 0.028 inch files, 3001 to 3008, number their
# variables from 48 to 59, and 174.mat calls its own 173.
_SERIES = {
    48000: "97-100 109-112 122-125 135-138 148-151 161-164 173-177 189-192 201-204 213-217 "
    "226-229 238-241 250-253 262-265",
    12000: "48-51 56-59 105-108 118-121 130-133 144-147 156-160 169-172 185-188 197-200 209-212 "
    "222-225 234-237 246-249 258-261 270-318 3001-3008",
}
RATES = {
    number: rate
    for rate, series in _SERIES.items()
    for first, last in re.findall(r"(\d+)-(\d+)", series)
    for number in range(int(first), int(last) + 1)
}
# Three files also hold another file's recording. This maps the numbers in each to its own.
_OWN_AMONG = {(98, 99): 99, (175, 217): 175, (215, 217): 217}


def renamed(path: Path, variables: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The variables, with the sensors renamed DE, FE and BA; and why any others are left out."""
    matches = [match for name in variables if (match := _VARIABLE.fullmatch(name))]
    if not matches:
        return dict(variables), {}
    number = _own_number(path, {int(match[1]) for match in matches})
    own = {match[2]: variables[match[0]] for match in matches if int(match[1]) == number}
    strays = {x[0]: "belongs to another of CWRU's files" for x in matches if int(x[1]) != number}
    rest = {name: x for name, x in variables.items() if not _VARIABLE.fullmatch(name)}
    strays |= {x: "not one of CWRU's sensors" for x in rest if getattr(rest[x], "size", 1) > 1}
    sensors = {name: own[name] for name in ("DE", "FE", "BA") if name in own}
    return sensors | {name: x for name, x in rest.items() if name not in strays}, strays


def rates(path: Path, variables: Mapping[str, Any]) -> tuple[float, ...]:
    """The rate in Hz that the publisher lists for the file, if it is one of CWRU's."""
    held = {int(match[1]) for name in variables if (match := _VARIABLE.fullmatch(name))}
    if not held:
        return ()
    numbers = [_own_number(path, held), int(path.stem) if path.stem.isdecimal() else 0]
    return tuple(float(RATES[number]) for number in numbers if number in RATES)[:1]


def _own_number(path: Path, held: set[int]) -> int:
    """Which of the recordings that a file holds, by CWRU's numbers, is the file's own."""
    named = held & set(map(int, re.findall(r"\d+", path.stem)))
    for own in (held, named):
        if len(own) == 1:
            return min(own)
    for numbers, number in _OWN_AMONG.items():
        if held == set(numbers):
            return number
    raise InputError(
        f"{path} holds CWRU's recordings {', '.join(map(str, sorted(held)))}. "
        "Put the number of the one to take in the file's name."
    )
