"""What `fit` refuses, `sample` refuses in the same words. Under separation, it says that the prior decides."""

import numpy as np
import pytest
from every_kind import BRIEF, EVENTS, HAZARD, UNTIL_EXIT, VISITS

import longmix
from longmix import LongmixError

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")

JOINED, ID, T = UNTIL_EXIT.merge(EVENTS), VISITS["id"], VISITS["t"]
LINE, BINARY = "~ t + (1 | id)", {"family": "binomial"}
BAD = {
    "Did you mean 't'": ("y ~ tt + (1 | id)", VISITS, {}),
    "Did you mean 'poisson'": (f"count {LINE}", VISITS, {"family": "poison"}),
    "999": (f"y {LINE}", VISITS.assign(y=VISITS["y"].mask(VISITS.index % 40 == 0, 999)), {}),
    "only one subject": (f"y {LINE}", VISITS.assign(id=1, t=np.arange(len(T))), {}),
    "too few visits": ("y ~ arm + (1 | id)", VISITS[T == 0], {}),
    "exactly": (f"y {LINE}", VISITS.assign(y=ID + T), {}),
    "not identifiable": ("y ~ t + (1 + zero | id)", VISITS.assign(zero=0.0), {}),
    "whole": (f"y {LINE}", VISITS, {"family": "poisson"}),
    "above zero": (f"count {LINE}", VISITS, {"family": "gamma"}),
    "Complete separation": (f"sick {LINE}", VISITS.assign(sick=1 * (T > 2)), BINARY),
    "never changes within": (f"sick {LINE}", VISITS.assign(sick=ID % 2), BINARY),
    "thresholds": (
        f"stage {LINE} + I(t > 3)",
        VISITS.assign(stage=np.where(T > 3, 2, VISITS["sick"])),
        {"family": "ordinal"},
    ),
    "Every value of 'crp' is censored": (
        "crp ~ arm + (1 | id)",
        VISITS.assign(crp=VISITS["crp"].mask(ID % 2 == 0, "<9")),
        {},
    ),
    "to tell ou": (f"y {LINE} + ou(t | id)", VISITS[T < 2], {}),
    "applies to gaussian": (f"sick {LINE} + ou(t | id)", VISITS, BINARY),
    "Weights must be positive": (f"y {LINE}", VISITS.assign(n=T), {"weights": "n"}),
    "centre": (f"y {LINE} + (1 | centre)", VISITS.assign(centre="north"), {}),
    "cannot estimate slope": (f"level {LINE}", JOINED, {"event": "Surv(exit, died) ~ slope(level)"}),
    "cannot estimate one": (f"level {LINE}", JOINED.assign(one=1.0), {"event": f"{HAZARD} + one"}),
    "never have the event": (f"level {LINE}", JOINED.eval("died = died * (arm == 'a')"), {"event": HAZARD}),
    "cannot have the centres": (f"level {LINE} + (1 | centre)", JOINED, {"event": HAZARD}),
    "exit": (f"level {LINE}", JOINED.assign(exit=-1.0), {"event": HAZARD}),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_input_is_refused_in_the_words_of_fit(words):
    formula, data, options = BAD[words]
    said = []
    for function in (longmix.fit, longmix.sample):
        with pytest.raises(LongmixError, match=words) as raised:
            function(formula, data, **options)
        said.append((raised.type, str(raised.value)))
    assert said[0] == said[1]


@pytest.mark.parametrize("centres", ["", " + (1 | centre)"])
def test_a_process_beside_another_family_is_refused_where_it_would_be_alone(centres):
    formula, other = f"y {LINE} + ou(t | id){centres}", {"family": {"sick": "binomial"}, **BRIEF}
    with pytest.raises(LongmixError) as alone:
        longmix.fit(formula, VISITS[T < 2])
    with pytest.raises(LongmixError) as beside:
        longmix.sample([f"sick {LINE}{centres}", formula], VISITS[T < 2], **other)
    assert str(beside.value) == str(alone.value)
    assert longmix.sample([f"sick {LINE}{centres}", formula], VISITS, **other).n_subjects == ID.nunique()


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        (
            f"sick {LINE}",
            BINARY | {"residuals": "skew-t"},
            'residuals="skew-t" does not apply: only gaussian',
        ),
        (f"sick {LINE}", BINARY | {"tails": "subject"}, 'tails="subject" does not apply: only gaussian'),
        (
            "y ~ t + ou(t | id)",
            {"effects": "t"},
            'effects="t" does not apply: the model has no random effects',
        ),
        (["y ~ t + ou(t | id)", f"sick {LINE}"], {"family": {"sick": "binomial"}}, "'y' needs a random term"),
        ("y ~ t + us(factor(t) | id)", {}, r"does not take us\(factor"),
        (f"y {LINE}", {"sigma": "power"}, 'does not take sigma="power"'),
        (f"I(y / 30) {LINE}", {"family": "beta"}, "does not take the beta outcome"),
        (f"count {LINE}", {"family": "poisson", "zero_inflation": "~ 1"}, "does not take zero_inflation"),
    ],
)
def test_what_has_no_meaning_or_no_sampler_is_refused_by_name(formula, options, words):
    with pytest.raises(LongmixError, match=words):
        longmix.sample(formula, VISITS, **options)


@pytest.mark.parametrize(
    ("outcome", "family"), [("sick", "binomial"), ("count", "negbin"), ("stage", "ordinal")]
)
def test_under_separation_the_prior_decides_and_it_says_so(outcome, family):
    data = VISITS.assign(spared=1 * (ID < 6), **{outcome: VISITS[outcome] * (ID >= 6)})
    found = []
    for sd in (2, 50):
        priors = {"spared": f"normal(0, {sd})"}
        with pytest.warns(
            longmix.LongmixWarning, match="no bound on spared, and the prior decides the answer"
        ):
            posterior = longmix.sample(
                f"{outcome} {LINE} + spared", data, family=family, priors=priors, **BRIEF
            )
        found.append(posterior.coefficients["estimate"].iloc[-1])
    assert found[1] < 2 * found[0] < 0


def test_so_it_does_where_the_event_is_the_marker_reaching_a_threshold():
    start = 7.1 + np.random.default_rng(0).uniform(0, 6, ID.nunique())[ID]
    data = VISITS.assign(level=start - T + 0.3 * np.sin(VISITS.index), exit=(start - 7).clip(max=4.5))
    data = data.eval("died = 1 * (exit < 4.5)").query("t <= exit")
    options = {"event": "Surv(exit, died) ~ value(level)", "baseline": "weibull", **BRIEF}
    said = " ".join(longmix.sample(f"level {LINE}", data, **options).warnings)
    assert "no bound on value(level), so the prior decides the answer" in said
    assert "Separation" not in " ".join(longmix.sample(f"level {LINE}", JOINED, **options).warnings)
