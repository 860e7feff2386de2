import jax
import numpy as np

from gearjax.config import dotted, variants
from gearjax.evaluation import tests
from gearjax.evaluation.evaluate import evaluate, fit_head, validate
from gearjax.experiment import plan
from gearjax.training import descent, ensemble
from gearjax.training.fit import fit


def trial_of(study):
    (trial,) = plan.make(variants.resolve(dotted.checked(study))).trials.values()
    return trial


def test_each_seed_keeps_its_best_epoch_also_after_a_stop(tiny, monkeypatch):
    # Loss and accuracy by epoch and seed. Seed 1 ties, so its loss decides.
    scripted = np.array([[[1, 0.9], [2, 0.7]], [[0, 0.5], [1, 0.7]], [[0, 0.6], [3, 0.7]]])
    epochs = iter([*scripted, *scripted[1:]])
    monkeypatch.setattr(ensemble, "softmax_scores", lambda *_: next(epochs))
    monkeypatch.setattr(descent, "_SAVING_SHARE", np.inf)
    trial, saved = trial_of(tiny(train__select="best")), []
    (whole,) = fit(trial, seeds=range(2), save=saved.extend)
    for path, kept in descent.by_path(whole.ensemble.variables).items():
        by_epoch = [x.state[f"variables|{path}"] for x in saved]
        np.testing.assert_array_equal(kept, [by_epoch[0][0], by_epoch[1][1]])
    (resumed,) = fit(trial, seeds=range(2), resume=saved[:1])
    jax.tree.map(np.testing.assert_array_equal, *(x.ensemble.variables for x in (whole, resumed)))


def test_validation_scores_are_those_of_the_variants_own_head(tiny):
    trial = trial_of(tiny(model__classifier="svc"))
    (fitted,) = fit(trial, seeds=range(2))
    _, scores = validate(fitted, fit_head(fitted, trial.settings.head))
    np.testing.assert_allclose(scores["validation_loss"], fitted.history[:, -1, 2], rtol=1e-5)
    object.__setattr__(trial.data.fold, "test", trial.data.fold.validation)
    trial.data.forget()
    as_test = evaluate(fitted, tests.Test("validation")).metrics
    np.testing.assert_allclose(scores["validation_accuracy"], as_test["accuracy"])
    assert (as_test["accuracy"] != as_test["softmax_accuracy"]).any()
