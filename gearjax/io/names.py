"""What the name of a column or variable says about it."""

import re

SLOWEST = 200  # Hz. Below it, a bare `rate` is a shaft's, and a bare time may be in milliseconds.

_SECONDS = {
    1.0: "s sec secs second seconds sek",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    # U+FFFD is what remains of the µ in a file that is not UTF-8.
    1e-6: "us µs μs \ufffds usec µsec μsec micros microsecond microseconds",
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
    "label": r"labels?|class(es)?|faults?|failure|defect|targets?|category|condition|state|health"
    r"|标签",
    "run": r"^(run|trial|recording|record|segment|experiment|measurement|file|filename"
    r"|split|set|subset)( id| no| number| name)?$",
    "speed": r"tach\w*|r min|rev min|drehzahl|转速|key ?phas\w+|encoder|trigger|angle"
    r"|(?<!\d\d )(?<!high )(?<!low )(rpm|speed)(?! \d\d)",  # not as in bearing_1500rpm
    "temperature": r"temp|temperature?|温度",
    "setting": r"load|torque|hp|size|severity|gear|id|status|flag|marker|event|battery",
    "vibration": r"vib\w*|acc|accel\w*|acc[xyz]|velocity|displacement|g|mm s|m s ?[2²]|振动|加速度",
    "rate": r"fs|sr(?! n)|srate|sfreq|fsamp\w*|f s|samp\w* ?(rate|freq\w*)|scan rate|abtastrate",
    "step": r"^(dt|ts|delta [tx]|x ?inc\w*|increment|t ?interval|time step"
    r"|sampl\w+ (interval|period))( \w+)?$",
}
_MEANINGS = {kind: re.compile(rf"\b({pattern})\b") for kind, pattern in _PATTERNS.items()}


def words(name: str) -> list[str]:
    """In lower case: `shaftSpeed_2 [rpm]` gives shaft, speed, 2, rpm."""
    parted = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name)
    return re.findall(r"\d+|\ufffd?[^\W\d_]+", parted.lower())


def says(name: str, *kinds: str) -> bool:
    """Whether the name has a word of any of these kinds, which are the keys of `_PATTERNS`."""
    return any(_MEANINGS[kind].search(" ".join(words(name))) for kind in kinds)


def seconds_in(name: str) -> float | None:
    """The unit of time that the name gives last, in seconds."""
    if re.search(r"/ ?(s|min)\b", name) and not says(name, "time"):  # m/s, but not t/s
        return None
    given = words(name)
    units = [x for x in given if x in _SECONDS_IN and (x != "h" or len(given) < 3)]  # horizontal
    return _SECONDS_IN[units[-1]] if units else None


def stated_rate(name: str, value: float) -> float | None:
    """Hz, if a setting of this name and value is a sampling rate or a sampling step."""
    if not 0 < value < float("inf"):
        return None
    if words(name) == ["fs"] and value < SLOWEST and value % 1:  # some call the shaft's so
        return None
    if says(name, "rate"):
        return value * 1000 if re.search(r"k(hz|s/s)", name.lower()) else value
    if says(name, "step"):
        unit = seconds_in(name)
        rate = rounded(1 / (value * (unit or 1)))
        return rate if unit or rate >= SLOWEST else None
    return None


def rounded(rate: float) -> float:
    """To five digits, beyond which a rate from a step shows only how the step was stored."""
    return float(f"{rate:.5g}")
