"""A run's results as lines of text."""

from collections.abc import Iterator

import numpy as np
import pandas as pd


def lines(results: pd.DataFrame) -> Iterator[str]:
    for (variant, test), rows in results.groupby(["variant", "test"], sort=False):
        good = rows[rows["status"] == "ok"]
        accuracy = f"{100 * good['accuracy'].mean():.2f}"
        if len(good) > 1:
            accuracy += f" +- {100 * good['accuracy'].std():.2f}"
        line = (
            f"{variant}, {test}: accuracy {accuracy} %, test loss {good['loss'].mean():.4f}, "
            f"macro F1 {good['macro_f1'].mean():.4f}"
        )
        if len(good) < len(rows):
            line += f", {len(rows) - len(good)} of {len(rows)} seeds failed"
        yield line
        by_seed = ["failed" if np.isnan(x) else f"{100 * x:.2f}" for x in rows["accuracy"]]
        yield f"  by seed: {' '.join(by_seed)}"
