"""The names of tests, as readers see them."""

import re

_READABLE = {
    r"lost_(.+)": r"\1 lost",
    r"noisy_(.+)": r"\1 noisy",
    r"(few|unseen)_(shot|condition|size|fault)": r"\1 \2",
    r"transfer": "transfer (mean)",
    r"transfer_healthy": "transfer, mostly healthy (mean)",
    r"transfer_healthy (.+)": r"transfer, mostly healthy, \1",
}


def readable(test: str) -> str:
    """The user's own tests keep their names."""
    if (level := snr_db(test)) is not None:
        return f"SNR {number(level)} dB"
    for pattern, label in _READABLE.items():
        if match := re.fullmatch(pattern, test):
            return match.expand(label)
    return test


def snr_db(test: str) -> float | None:
    match = re.fullmatch(r"noise_(-?[\d.]+(?:e[+-]\d+)?)db", test)
    return float(match[1]) if match else None


def number(value: float) -> str:
    return f"{value:g}".replace("-", "\N{MINUS SIGN}")


def mean_over_pairs(fold: str) -> str | None:
    """For a transfer between two conditions, the name of the mean that it is part of."""
    match = re.fullmatch(r"(transfer\w*) .+", fold)
    return match[1] if match else None
