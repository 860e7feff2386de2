import itertools
from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

from gearjax import InputError, Recording
from gearjax.data import assembly, copies, overlap
from gearjax.data.protocols import Protocols

TIME = np.arange(20000)


def recordings(signals, **details):
    return [Recording(np.atleast_2d(x).astype("f4"), "a", **details) for x in signals]


def filtered(random, *design, **options):
    sections = scipy.signal.butter(*design, output="sos", **options)
    signal = scipy.signal.sosfilt(sections, random.normal(size=len(TIME)))
    return signal / signal.std()


SIGNALS = dict(
    white=lambda random: random.normal(size=len(TIME)),
    smooth=lambda random: filtered(random, 8, 0.1),
    ringing=lambda random: filtered(random, 2, (0.2, 0.25), btype="band"),
    drifting=lambda random: random.normal(size=len(TIME)).cumsum() / 30,
    gear=lambda random: np.sin(0.157 * TIME) + 0.1 * random.normal(size=len(TIME)),
    coarse=lambda random: random.normal(size=len(TIME)).round(),
)
COPIES = dict(
    trimmed=(lambda x: x[101:], 101),
    excerpt=(lambda x: x[7000:7600], 7000),
    rescaled=(lambda x: 40 - 9.81 * x[3:], 3),
    rounded=(lambda x: x[55:].round(2), 55),
    after_silence=(lambda x: np.r_[np.zeros(3000), x[1000:]], -2000),
)


@pytest.mark.parametrize("kind", SIGNALS)
@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_is_found_where_it_lies(random, kind, copy):
    (change, start), original = COPIES[copy], SIGNALS[kind](random)
    places = overlap.find(recordings([original, SIGNALS[kind](random), change(original)]))
    assert places == {0: (0, 0), 2: (0, start)}


def test_a_short_overlap_between_long_recordings_is_found(random):
    signal = random.normal(size=40000)
    assert overlap.find(recordings([signal[:20100], signal[20000:]]))[1] == (0, 20000)


def impacts(random):
    ring = np.exp(-np.arange(97) / 9) * np.sin(np.arange(97))
    return np.resize(np.roll(ring, random.integers(97)), len(TIME))


@pytest.mark.parametrize("length", [2048, 20000])
@pytest.mark.parametrize(
    "make",
    [
        lambda random: np.sin(2 * np.pi * (TIME + random.integers(10**6)) / 240),
        lambda random: (100 * np.sin(2 * np.pi * (TIME + random.integers(10**6)) / 240)).round(),
        lambda random: (2000 * np.sin(0.3 * TIME + random.uniform(0, 7))).round(),
        lambda random: np.sin(0.3 * TIME + random.uniform(0, 7)),
        lambda random: np.sin(0.3 * TIME) + 1e-3 * random.normal(size=len(TIME)),
        lambda random: (
            np.sin(np.outer(TIME, np.arange(1, 8) ** 0.5)).sum(1)
            + 0.02 * random.normal(size=len(TIME))
        ),
        lambda random: scipy.signal.square(TIME / 9) + 0.01 * random.normal(size=len(TIME)),
        lambda random: scipy.signal.square(TIME / 3 + random.uniform(0, 7)),
        impacts,
        lambda random: TIME + random.integers(99),
        lambda random: (0.2 * random.normal(size=len(TIME))).round(),
        lambda random: np.where(TIME > 1900, random.normal(size=len(TIME)), 0),
        lambda random: random.normal(size=len(TIME)).clip(-0.01, 0.01),
    ],
)
def test_periodic_quantised_and_silent_signals_raise_no_alarm(random, make, length):
    assert overlap.find(recordings(make(random)[: length - i] for i in range(6))) == {}


def cuts(random, stretches, **details):
    """For each (start, stop): noise, and a second sensor that numbers its class's samples."""
    made = []
    for number, label in enumerate("ab"):
        whole = np.stack([random.normal(size=len(TIME)), TIME + number * len(TIME)]).astype("f4")
        made += [
            Recording(whole[:, start:stop], label, name=f"{label}{i}", **details)
            for i, (start, stop) in enumerate(stretches)
        ]
    return made


def assembled(made, **options):
    return assembly.assemble(assembly.adopt(made, ()), **options)


def folds(made, protocol="clean", **options):
    data = assembled(made)
    return Protocols(data.recordings, 128, places=data.places, **options).folds([protocol])


def shared_samples(made, fold):
    parts = [
        {x for i, start, stop in part.blocks() for x in made[i].signal[1, start:stop].tolist()}
        for part in (fold.train, fold.validation, fold.test)
    ]
    assert parts[0] and parts[2]
    return sum(len(a & b) for a, b in itertools.combinations(parts, 2))


@given(
    length=st.sampled_from([256, 512, 1500]),
    share=st.sampled_from([0.25, 0.5, 0.9]),
    seed=st.integers(0, 99),
)
def test_windows_cut_by_the_user_stay_in_one_split(length, share, seed):
    random = np.random.default_rng(seed)
    hop = min(int(length * share), length - 100)
    made = cuts(random, [(at, at + length) for at in random.permutation(12) * hop])
    assert shared_samples(made, folds(made)[0]) == 0


def test_trimmed_copies_are_one_group_in_every_protocol(random):
    stretches = [(0, 4000), (5000, 9000), (10000, 14000), (100, 4000), (5100, 9000)]
    made = cuts(random, stretches)
    clean, few_shot = folds(made, "supported")
    assert shared_samples(made, clean) == shared_samples(made, few_shot) == 0
    assert {made[i].name for i in clean.train.recording} == {"a0", "a3", "b0", "b3"}
    assert clean.train.disjoint(128, assembled(made).places) == 2 * (4000 // 128)


def test_only_a_split_that_changes_gets_a_checksum(random):
    apart, copied = (cuts(random, [(0, 5000), (start, 12000)]) for start in (5000, 100))
    assert not folds(apart)[0].decisions
    starts = ["0, start=0", "0, start=100", "2, start=0", "2, start=100"]
    listed = ", ".join(f"{index}: Place(timeline={x})" for index, x in enumerate(starts))
    assert folds(copied)[0].decisions == ("takes {" + listed + "}",)  # as stored runs have it
    (papers,) = folds(copied, split="random")
    assert shared_samples(copied, papers) and not papers.decisions


def test_copies_stay_together_through_resampling(random):
    made = cuts(random, [(0, 9000), (1001, 12000)], sample_rate=3000)
    data = assembled(made, resample_to=1000)
    assert data.places[1] == (0, 334)


@pytest.mark.parametrize(
    ("field", "values", "protocol"),
    [
        ("split", ["train", "test"], "clean"),
        ("size", ["small", "large"], "unseen_size"),
    ],
)
def test_what_cannot_be_kept_in_one_split_is_refused(random, field, values, protocol):
    made = [
        Recording(x.signal, x.label, name=x.name, fault=x.label, **{field: value})
        for x, value in zip(cuts(random, [(4000, 12000), (0, 6000)]), values * 2, strict=True)
    ]
    if protocol == "unseen_size":
        made = [replace(x, label=x.label + x.size) for x in made]
    with pytest.raises(InputError, match=r"a\d \(\w+\) and a\d \(\w+\) are cut from one"):
        folds(made, protocol)


@pytest.mark.parametrize("field", ["label", "condition"])
@pytest.mark.parametrize("changes", [1, 3, 7])
def test_windows_that_slide_over_a_change_stay_in_one_split(random, field, changes):
    starts = range(0, 19000, 128)
    made = cuts(random, [(at, at + 512) for at in starts])
    states = [str(at * (changes + 1) // 19000 % 2) for at in starts] * 2
    made = [replace(x, **{field: state}) for x, state in zip(made, states, strict=True)]
    found = folds(made, "supported")
    assert ("unseen_condition" in [x.name for x in found]) == (field == "condition")
    assert [shared_samples(made, fold) for fold in found] == [0] * len(found)


def test_a_spliced_copy_is_never_cut_in_time(random):
    made = cuts(random, [(0, 5000), (5000, 10000), (10000, 15000)])
    rolled = Recording(np.roll(made[0].signal, 2000, 1), "a", name="rolled")
    assert shared_samples([*made, rolled], folds([*made, rolled])[0]) == 0
    with pytest.raises(InputError, match="cut from one recording"):
        folds([made[0], rolled, *made[3:]])


def test_the_same_recording_twice_is_refused_but_an_excerpt_is_not(random):
    x = random.normal(size=(1, 9000)).astype("f4")
    whole, trimmed, excerpt = (
        Recording(x[:, start:], "a", name=f"from {start}") for start in (0, 100, 4000)
    )
    copies.refuse_copied_recordings([excerpt, whole], overlap.find([excerpt, whole]))
    with pytest.raises(InputError, match="from 100 is a copy of from 0"):
        copies.refuse_copied_recordings([trimmed, whole], overlap.find([trimmed, whole]))


def test_a_copy_in_another_class_is_refused(random):
    made = cuts(random, [(0, 5000)])
    with pytest.raises(InputError, match=r"a0 \(a\) and copy \(b\) are the same recording"):
        assembled([*made, Recording(2 * made[0].signal[:, 70:], "b", name="copy")])


def test_overlap_is_found_in_the_last_of_many_sensors(random):
    currents = np.sin(TIME / 38 + np.arange(4)[:, None]) + 1e-3 * random.normal(size=(4, len(TIME)))
    whole = np.vstack([currents, random.normal(size=len(TIME))])
    assert overlap.find(recordings([whole[:, :3000], whole[:, 2000:5000]]))[1] == (0, 2000)


@pytest.mark.parametrize("kind", ["white", "smooth", "ringing", "gear"])
@pytest.mark.parametrize(("length", "loudness"), [(500, 30), (4000, 1000)])
@pytest.mark.parametrize("muted", [False, True])
def test_a_click_in_both_recordings_is_no_overlap(random, kind, length, loudness, muted):
    click = np.pad(loudness * random.normal(size=length), (2000, len(TIME) - 2000 - length))
    first, second = (SIGNALS[kind](random) * ~(muted & (click != 0)) + click for _ in range(2))
    assert overlap.find(recordings([first, second])) == {}
    assert overlap.find(recordings([first, first[100:].round(2)]))[1] == (0, 100)


def test_a_copy_of_loud_impacts_is_found_even_if_it_is_spliced(random):
    first, other = random.normal(size=(2, len(TIME))) * np.where(TIME % 4000 < 2200, 50, 1)
    assert overlap.find(recordings([first, np.r_[other[:7900], first[7900:11500], other[11500:]]]))
