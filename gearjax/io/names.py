"""What the name of a column or variable says about it."""

import re
from collections.abc import Iterable
from functools import lru_cache

# The lowest sampling rate that is guessed, in Hz. A lower value is more likely a shaft's speed, or
# comes from times that are in milliseconds.
SLOWEST = 200

_SECONDS = {
    1.0: "s sec secs second seconds sek",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    1e-6: "us µs μs usec µsec μsec micros microsecond microseconds",
    1e-9: "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
    60.0: "min mins minute minutes",
    3600.0: "h hr hrs hour hours",
}
_SECONDS_IN = {word: seconds for seconds, words in _SECONDS.items() for word in words.split()}
_PATTERNS = {
    "time": r"t|ts|times?|timestamps?|stamp|date|datetime|elapsed|clock|epoch|utc|zeit|temps"
    r"|tiempo|tempo|时间|x value",
    "calendar": r"years?|months?|days?",
    "counter": r"^(index|idx|row|samples?|no|nr|n|unnamed|counter|seq|sample (no|nr|number|index))"
    r"( \d+)?$",
    "frequency": r"^(f|freq|frequency|frequenz)( k?hz)?$",
    "spectrum axis": r"freq\w*|k?hz|orders?",
    "label": r"labels?|class(es)?|faults?|failure|defect|targets?|category|condition|state|health"
    r"|标签",
    "run": r"^(run|trial|recording|record|segment|experiment|measurement|file|filename"
    r"|split|set|subset)( id| no| number| name)?$",
    "speed": r"tach\w*|r min|rev min|drehzahl|转速|key ?phas\w+|encoder|trigger|angle"
    r"|(?<!\d\d )(?<!high )(?<!low )(rpm|speed)(?! \d\d)",  # not as in bearing_1500rpm
    # Whole names that leave no doubt, unlike "speed reducer" or "encoder side".
    "tachometer": r"(tach\w*|key ?phas\w+)(?! side| end)|(?<!\d\d )(rpm|r min|rev min)$"
    r"|^(rpm|speed|encoder|trigger|angle|drehzahl|转速)( \d)?( hz| v| deg| rad)?$",
    "temperature": r"temp|temperature?|温度",
    "example": r"^(arr|run|trial|rec|recording|record|segment|experiment|measurement|file|test"
    r"|example|sample|window) \d+$",
    "setting": r"load|torque|hp|size|severity|gear|id|status|flag|marker|event|battery",
    "vibration": r"vib\w*|acc|accel\w*|acc[xyz]|velocity|displacement|g|mm s|m s ?[2²]|振动|加速度",
    "rate": r"fs|sr(?! n)|srate|sfreq|fsamp\w*|f s|samp\w* ?(rate|freq\w*)|scan rate|abtastrate",
    "step": r"^(dt|ts|delta [tx]|x ?inc\w*|increment|t ?interval|time step"
    r"|sampl\w+ (interval|period))( \w+)?$",
}
_MEANINGS = {kind: re.compile(rf"\b({pattern})\b") for kind, pattern in _PATTERNS.items()}
# Rates that recorders offer: 12000, 25600, 44100 and the like.
_USUAL_RATES = [base * 2**a * 5**b for base in (1, 3, 441) for a in range(18) for b in range(8)]


@lru_cache(2**12)
def words(name: str) -> list[str]:
    """The words of a name in lower case: `shaftSpeed_2 [rpm]` gives shaft, speed, 2, rpm."""
    parted = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", parted.lower())


def says(name: str, *kinds: str) -> bool:
    """Whether the name has a word of any of these kinds, which are the keys of `_PATTERNS`."""
    return any(_MEANINGS[kind].search(" ".join(words(name))) for kind in kinds)


def begins_or_ends_with(name: str, kind: str) -> bool:
    """As `says`, but only for the first word, or the last one before any number or unit."""
    bare = " ".join(words(re.sub(r"[\[(].*", "", name)))
    pattern = rf"^({_PATTERNS[kind]})\b|\b({_PATTERNS[kind]})( \w| hz| deg| rad)*$"
    return any(re.search(pattern, x) for x in (bare, " ".join(words(name))))


def seconds_in(name: str) -> float | None:
    """The unit of time that the name gives last, in seconds."""
    if re.search(r"/ ?(s|min)\b", name) and not says(name, "time"):  # m/s is a speed; t/s is a time
        return None
    given = words(name)
    # In a longer name, "h" is more likely to mean horizontal than hours.
    units = [x for x in given if x in _SECONDS_IN and (x != "h" or len(given) < 3)]
    return _SECONDS_IN[units[-1]] if units else None


def stated_rate(name: str, value: float) -> float | None:
    """The rate in Hz, if a setting with this name and value is a sampling rate or a time step."""
    if not 0 < value < float("inf"):
        return None
    if words(name) == ["fs"] and value < SLOWEST and value % 1:  # fs may also be the shaft's rate
        return None
    if says(name, "rate"):
        return value * 1000 if re.search(r"k(hz|s/s)", name.lower()) else value
    if says(name, "step"):
        unit = seconds_in(name)
        rate = rounded(1 / (value * (unit or 1)))
        return rate if unit or rate >= SLOWEST else None
    return None


def before_rounding(rate: float) -> float:
    """Undoes the error in a rate whose time step was written to a microsecond.

    LabVIEW writes the step of 5120 Hz as 0.000195, which gives 5128.2 Hz; this returns 5120. A rate
    that no usual one explains is returned as it is.
    """
    fits = [x for x in _USUAL_RATES if abs(round(1 / x, 6) * rate - 1) < 1e-4]
    return float(min(fits, key=lambda x: abs(x - rate), default=rate))


def rounded(rate: float) -> float:
    """Rounds a rate to five digits. Any more would only show how its time step was stored."""
    return float(f"{rate:.5g}")


def one_spelling(labels: Iterable[str]) -> list[str]:
    """Labels that differ only in letter case are one class, which is spelled as it first was."""
    first: dict[str, str] = {}
    return [first.setdefault(x.casefold(), x) for x in labels]
