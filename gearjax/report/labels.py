"""The names of tests, as readers see them."""

import re

_READABLE = {
    r"lost_(.+)": r"\1 lost",
    r"noisy_(.+)": r"\1 noisy",
    r"sensor_(lost|noisy)": r"a sensor \1",
    r"(few|unseen)_(shot|condition|size|fault)": r"\1 \2",
    r"unseen_machine": "unseen machine (mean)",
    r"unseen_machine (.+)": r"unseen machine: \1",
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


def mean_of(test: str) -> str | None:
    """For the test of one machine, failed sensor or pair of conditions, the name of their mean."""
    if match := re.fullmatch(r"(transfer\w*|unseen_machine) .+", test):
        return match[1]
    match = re.fullmatch(r"(lost|noisy)_.+", test)
    return f"sensor_{match[1]}" if match else None
