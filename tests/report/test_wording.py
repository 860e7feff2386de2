import re

import pandas as pd
import pytest

from gearjax.report import tables, terminal, wording
from gearjax.report.findings import Findings


def test_the_winner_is_by_validation_and_comes_before_any_test_score(stored, rescore):
    rescore(stored, 0, validation_accuracy=[0.6, 0.6], accuracy=[1, 1])
    rescore(stored, 1, validation_accuracy=[0.7, 0.7], accuracy=[0.5, 0.5])
    findings = Findings.of(stored)
    text = "\n".join(terminal.lines(findings))
    assert text.startswith("Chosen by validation: svc. Its test accuracy is 50.00 %")
    assert re.search(r"svc \* +\S+ +70.00 +50.00 \+- 0.00", text)
    assert findings.summary["test_low"].max() < 0.8
    (sheet,) = tables.choices(findings)
    assert sheet.tables[0].cells[:, -1].tolist() == ["50.00 ± 0.00", ""]


def test_a_tie_goes_to_the_lower_loss_and_is_named(stored, rescore):
    rescore(stored, 1, validation_loss=[0.1, 0.1])
    (contest,) = wording.contests(Findings.of(stored))
    assert "svc (as accurate there as softmax)" in contest.verdict


def test_nothing_is_chosen_without_validation(stored, rescore):
    for index in (0, 1):
        rescore(stored, index, validation_accuracy=[None, None])
    lines = list(terminal.lines(Findings.of(stored)))
    assert lines[0].startswith("On simulated data (clean), softmax scores")
    assert "*" not in lines[-1]


def test_transfers_have_a_mean_and_choose_within_each_fold(stored, rescore):
    # Validation and test accuracy of "softmax" and "svc", by fold.
    scores = {
        "transfer a to b": [(0.9, 0.2), (0.5, 0.4)],
        "transfer b to a": [(0.6, 0.6), (0.7, 1)],
    }
    entries = stored.manifest.entries
    for index in (0, 1):
        for fold, each in scores.items():
            validation, test = each[index]
            rescore(stored, index, fold, validation_accuracy=[validation] * 2, accuracy=[test] * 2)
            entries.append(entries[index].model_copy(update=dict(fold=fold, tests={fold: fold})))
    del entries[:2]
    findings = Findings.of(stored)
    numbers = {sheet.name: sheet.numbers for sheet in tables.by_test(findings)}["transfer"]
    expected = pd.DataFrame({"a to b": [0.2, 0.4], "b to a": [0.6, 1], "mean": [0.4, 0.7]})
    assert numbers[expected.columns].to_numpy() == pytest.approx(expected.to_numpy())
    (contest,) = wording.contests(findings)
    assert "softmax. Its test accuracy is 40.00 %" in contest.verdict
    assert contest.verdict.endswith("within each fold gives 60.00 %.")


def test_recall_is_that_of_the_predictions(stored):
    rows = stored.predictions.melt(["variant", "label"], ["seed_0", "seed_1"])
    expected = (rows["value"] == rows["label"]).groupby([rows["variant"], rows["label"]]).mean()
    found = tables.recall(Findings.of(stored)).numbers.set_index(["variant", "class"])["recall"]
    assert found.to_dict() == pytest.approx(expected.to_dict())
