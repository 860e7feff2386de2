from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import gearjax
from gearjax.config import dotted, variants
from gearjax.errors import InputError
from gearjax.experiment import plan
from gearjax.models.network import Outputs
from gearjax.training import discriminant, fit
from gearjax.training.alignment import AdaBn, Cdan, Dann, discrepancy
from gearjax.training.matching import Matching
from gearjax.training.methods import Batch, Sizes, Step

STUDY = {
    "data.window": 64,
    "test.protocols": "transfer",
    "model.views": "spectrum",
    "train.method": "matching",
    "train.epochs": 2,
    "train.learning_rate": 0.03,
}


def recordings():
    """Each class is a tone. At the second condition, a louder one hums over them all."""
    random, made = np.random.default_rng(0), []
    for condition, hum, length in (("slow", 0, 3200), ("fast", 3, 2900)):
        time = np.arange(length)
        for label, tone in dict(a=0.4, b=1.2, c=2.0).items():
            x = np.sin(tone * time) + hum * np.sin(2.8 * time) + 0.3 * random.normal(size=length)
            made.append(gearjax.Recording(x, label, name=condition + label, condition=condition))
    return made


def trials(given, changes=None):
    study = dotted.checked(gearjax.config.default_config("study", "arrays"))
    study = dotted.changed(study, STUDY | (changes or {}))
    return list(plan.make(variants.resolve(study), given).trials.values())


def weights(trial):
    return fit.fit(trial, seeds=range(1))[0].ensemble.variables


def test_scrambling_the_labels_of_the_target_changes_no_weight():
    given = recordings()[::-1]  # the target first, so that it could also order the classes
    scrambled = [replace(x, label=label) for x, label in zip(given, "aab", strict=False)]
    shifted = [replace(x, signal=x.signal[::-1]) for x in given[:3]]
    true, wrong, other = (trials(x + given[3:])[-1] for x in (given[:3], scrambled, shifted))
    assert true.data.fold.name == wrong.data.fold.name == "transfer slow to fast"
    assert (true.data.fold.test.label != wrong.data.fold.test.label).any()
    expected = weights(true)
    jax.tree.map(np.testing.assert_array_equal, expected, weights(wrong))
    assert not jax.tree.all(jax.tree.map(np.array_equal, expected, weights(other)))


@pytest.mark.parametrize("crop", [False, True])
def test_all_pairs_share_one_compilation(crop):
    programs = []
    changes = {"augment.crop": crop, "test.protocols": ["transfer", "transfer_healthy"]}
    for trial in trials(recordings(), changes | {"train.method": "mmd", "model.hidden": 2}):
        scalers = trial.data.scalers(trial.preprocess)
        leaves, structure = jax.tree.flatten(fit.make_sources([trial], scalers))
        programs.append((trial.learner, structure, *((x.shape, x.dtype) for x in leaves)))
    assert (len(programs), len(set(programs))) == (4, 1)


@pytest.mark.parametrize(
    "held",
    [
        [0, 1, 2, 3],
        [3, 1, 0, 2],
        [0] * 12 + [1, 2, 3],  # mostly healthy
        [2, 2, 0, 0, 0],
        [1] * 3,
        [1] * 9,
    ],
)
def test_matching_names_recordings_whatever_the_shares(random, held):
    means, labels = 0.5 * random.normal(size=(4, 100)), np.repeat(range(4), 100)
    shift = random.normal(size=100)
    if len(set(held)) == 4:  # so far that the nearest class is always the last
        shift += 2 * means[3]
    source = means[labels] + random.normal(size=(400, 100))
    files = np.repeat(range(len(held)), 40)
    truth = np.array(held)[files]
    target = means[truth] + 0.5 * shift + random.normal(size=(len(files), 100))
    np.testing.assert_array_equal(Matching().guess(source, labels, target, files + 7), truth)


def test_matching_parts_two_classes_that_the_new_condition_brings_closer(random):
    means, labels = random.normal(size=(2, 100)), np.repeat(range(2), 100)
    source, target = (x * means[labels] + random.normal(size=(200, 100)) for x in (1, 0.6))
    np.testing.assert_array_equal(Matching().guess(source, labels, target + 1, labels), labels)


def test_the_discrepancy_is_the_textbook_one(random):
    x, y = random.normal(size=(6, 3)), random.normal(1, size=(6, 3))
    both = np.vstack([x, y])
    scale = cdist(both, both, "sqeuclidean").mean()

    def kernel(a, b):
        return sum(
            np.exp(-cdist(a, b, "sqeuclidean") / scale / 2.0**k) for k in range(-2, 3)
        ).mean()

    found = discrepancy(both, np.repeat([1 / 6, -1 / 6], 6))
    assert found == pytest.approx(kernel(x, x) + kernel(y, y) - 2 * kernel(x, y), rel=1e-4)


def step_with(forward, progress=1.0):
    """The source's inputs are 0 and the target's 1; the labels cost nothing."""
    source, target = (Batch((jnp.full((4, 2), x),), *jnp.ones((4, 4))) for x in (0.0, 1.0))
    return Step(
        source,
        target,
        forward,
        lambda *_: 0.0,
        None,
        jnp.float32(progress),
        None,
        None,
        lambda *_: None,
    )


@pytest.mark.parametrize("method", [Dann(hidden=8), Cdan(hidden=8)])
def test_the_features_work_against_the_critic(method):
    params, _ = method.init(jax.random.key(0), Sizes((2,), 3, 2))

    @jax.jit
    @jax.value_and_grad
    def loss(scale):
        def forward(batch):
            return Outputs(jnp.zeros((8, 1, 3)), (scale * batch.inputs[0],), {})

        return method.loss(params, (), step_with(forward))[0]

    slope = float(loss(1.01)[0] - loss(0.99)[0]) / 0.02
    assert abs(slope) > 1e-3
    assert float(loss(1.0)[1]) == pytest.approx(-slope, rel=0.02)


def test_adabn_keeps_only_the_statistics_of_the_target():
    tracked = []

    def forward(batch, track=True):
        if track:
            tracked.append(batch.inputs[0].mean())
        return Outputs(None, (), {})

    AdaBn().loss((), (), step_with(forward))
    assert tracked == [1]
    with pytest.raises(InputError, match="this model has none"):
        trials(recordings(), {"train.method": "adabn"})


@pytest.mark.parametrize("others", [[], [1, 2]])
def test_matching_gives_no_label_that_it_cannot_support(random, others):
    """One class comes at two new conditions, which differ as much as classes do."""
    means, labels = random.normal(size=(4, 100)), np.repeat(range(4), 100)
    source = means[labels] + random.normal(size=(400, 100))
    truth = np.repeat([0, 0, *others], 40)
    files = np.arange(len(truth)) // 40
    shifts = np.vstack([np.zeros(100), random.normal(size=100) + 0.45 * (means[3] - means[0])])
    target = means[truth] + shifts[(files == 1) * 1] + random.normal(size=(len(files), 100))
    guessed = Matching().guess(source, labels, target, files)
    np.testing.assert_array_equal(guessed, np.where(files == 1, -1, truth))


def test_an_odd_group_keeps_its_guess_only_if_all_share_one_condition(random):
    means, labels = random.normal(size=(5, 200)), np.repeat(range(5), 60)
    moved = means + random.normal(size=200)
    moved[0] += 0.45 * (means[1] - means[0]) + 2.5 * random.normal(size=200)
    source, target = (x[labels] + random.normal(size=(300, 200)) for x in (means, moved))
    unsure, told = (Matching().guess(source, labels, target, labels, x) for x in (False, True))
    np.testing.assert_array_equal(unsure, np.where(labels == 0, -1, labels))
    np.testing.assert_array_equal(told, labels)


def test_a_class_with_no_guess_is_still_named_at_the_new_condition(random):
    means, shift = random.normal(size=(3, 20)), 6 * random.normal(size=20)
    labels = np.r_[np.arange(300) % 3, 1 + np.arange(300) % 2]
    x = means[labels] + np.outer(np.arange(600) >= 300, shift) + random.normal(0, 0.3, (600, 20))
    targets = np.eye(3, dtype="f4")[labels]
    kernel, bias = discriminant._discriminant(discriminant._with_stand_ins(x, targets), targets)
    assert ((means + shift) @ kernel + bias).argmax(1).tolist() == [0, 1, 2]
