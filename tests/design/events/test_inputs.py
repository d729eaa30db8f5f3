"""Events as users' tables hold them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from event_oracle import LINE, VALUE, cohort

import longmix
from longmix.design.build import build, subject_covariates
from longmix.design.events.nodes import curve_knots
from longmix.errors import DataError, FormulaError, LongmixWarning, ModelError
from longmix.model.specification import Specification

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")
DATA = cohort(4, n=80)
EACH = DATA.groupby("id", as_index=False).first()[["id", "exit", "died", "arm", "age"]]
LAST, FIRST = ~DATA.duplicated("id", keep="last"), ~DATA.duplicated("id")


def joint(data=DATA, event=VALUE, formula=LINE, **options):
    return longmix.fit(formula, data, event=event, **{"time": "t"} | options)


@pytest.fixture(scope="module")
def clean():
    return joint()


def assert_same(fit, other):
    assert fit.converged and fit.loglik == pytest.approx(other.loglik, abs=2e-3)
    np.testing.assert_allclose(fit.hazards[["estimate", "se"]], other.hazards[["estimate", "se"]], atol=1e-3)


ALIKE = {
    "shuffled, with text ids": (
        DATA.sample(frac=1, random_state=0).assign(id=lambda d: "p" + d["id"].astype(str)),
        {},
    ),
    "polars": (pl.from_pandas(DATA), {}),
    "the event on the last row only": (
        DATA.assign(exit=DATA["exit"].where(LAST), died=DATA["died"].where(LAST)),
        {},
    ),
    "a table of events": (DATA.drop(columns=["exit", "died"]), {"events": EACH[::-1]}),
    "its ids as text": (
        DATA.drop(columns=["exit", "died"]),
        {"events": EACH.assign(id=EACH["id"].astype(str))},
    ),
    "true and false": (DATA.assign(died=DATA["died"] == 1), {}),
    "yes and no": (DATA.assign(died=DATA["died"].map({0: "no", 1: "yes"})), {}),
    "a test": (DATA, {"event": "Surv(exit, cause != 'none') ~ arm + value(y)"}),
    "named arguments": (DATA, {"event": "survival::Surv(event = died, time = exit) ~ arm + value(y)"}),
    "entry at zero": (DATA.assign(entry=0), {"event": "Surv(entry, exit, died) ~ arm + value(y)"}),
    "arithmetic": (
        DATA.assign(days=DATA["exit"] * 365.25),
        {"event": "Surv(days / 365.25, died) ~ arm + value(y)"},
    ),
    "an exit with the name of the visits' time": (
        DATA.drop(columns="exit"),
        {"events": EACH.rename(columns={"exit": "t"}), "event": "Surv(t, died) ~ arm + value(y)"},
    ),
    "time left out": (DATA, {"time": None}),
}


@pytest.mark.parametrize("name", ALIKE)
def test_spellings_of_one_model(clean, name):
    data, options = ALIKE[name]
    assert_same(fit := joint(data, **options), clean)
    risks = (own.risk(DATA.head(9), start=2, horizon=2, draws=0)["probability"] for own in (fit, clean))
    np.testing.assert_allclose(*risks, atol=1e-3)


def test_the_fit_says_which_code_is_the_event(clean):
    with pytest.warns(LongmixWarning, match="the event is 2, as in R. If it is 1, write died == 1"):
        assert_same(joint(DATA.assign(died=DATA["died"] + 1)), clean)
    labelled = joint(DATA.assign(died=DATA["died"].map({0: "survived", 1: "dead"})))
    assert_same(labelled, clean)
    assert "the event is 'dead'" in str(labelled.summary())


@pytest.mark.parametrize("baseline", ["weibull", "piecewise", "spline"])
def test_days_and_years_give_one_fit(baseline):
    event = "Surv(exit, died) ~ arm + value(y) + slope(y)"
    years = joint(event=event, baseline=baseline)
    days = joint(DATA.assign(t=DATA["t"] * 365.25, exit=DATA["exit"] * 365.25), event, baseline=baseline)
    assert days.converged
    assert days.loglik == pytest.approx(years.loglik - EACH["died"].sum() * np.log(365.25), abs=1e-3)
    np.testing.assert_allclose(
        days.hazards["estimate"] / [1, 1, 365.25], years.hazards["estimate"], atol=1e-3
    )
    risks = [
        fit.risk(start=unit, horizon=2 * unit, draws=0)["probability"]
        for fit, unit in ((years, 1), (days, 365.25))
    ]
    np.testing.assert_allclose(*risks, atol=1e-4)


@pytest.mark.parametrize(
    ("plain", "spelled"),
    [
        ("hinge(t, 2)", "pmax(t - 2, 0)"),
        ("hinge(t, 2)", "abs(2 - t)"),
        ("hinge(t, 2)", "hinge(12 * t, 24)"),
        ("I(t > 2)", "I(t / 4 > 0.5)"),
        ("I(t > 2)", "cut(t, c(-Inf, 2, Inf))"),
        ("ns(t, 2)", "ns(I(t / 4), 2)"),
    ],
)
def test_a_corner_is_found_however_it_is_spelled(plain, spelled):
    event = "Surv(exit, died) ~ value(y) + slope(y)"
    fits = [joint(event=event, formula=f"y ~ t + {own} + (1 + t | id)") for own in (plain, spelled)]
    np.testing.assert_allclose(*(curve_knots(own.estimate.design) for own in fits))
    assert_same(*fits)


def test_a_curve_that_is_unknown_between_visits_draws_a_warning():
    with pytest.warns(LongmixWarning, match="follows y where the visits do not determine the curve"):
        joint(DATA.assign(t=DATA["t"] // 2 * 2), formula="y ~ t + I(t^2) + I(t^3) + (1 + t | id)")
    repeated = joint(event=f"{VALUE} + slope(y)", formula=f"{LINE} + I(0.3 * t + arm) + I(t^2)")
    assert not any("do not determine" in text for text in repeated.warnings)


def test_a_visit_at_the_exit_is_kept():
    fit = joint(DATA.assign(t=DATA["t"].mask(LAST & ~FIRST, DATA["exit"].round(6))))
    assert fit.converged and fit.n_observations == len(DATA)


def test_follow_up_of_no_length_adds_only_its_visit(clean):
    fit = joint(pd.concat([DATA, DATA.head(1).assign(id=999, exit=0.0, died=0)]))
    assert fit.converged and fit.n_observations == len(DATA) + 1
    np.testing.assert_allclose(fit.hazards["estimate"], clean.hazards["estimate"], atol=0.01)


def test_a_subject_with_no_value_informs_the_hazard():
    blank = DATA.assign(y=DATA["y"].where(DATA["id"] >= 10))
    options = {"event": "Surv(exit, died) ~ 1", "baseline": "piecewise", "baseline_knots": []}
    fit = joint(blank, **options)
    assert fit.n_subjects == 80 and "also counts 10 subjects with no value" in str(fit.summary())
    assert np.exp(fit.estimate.point.others["baseline_0"].item()) == pytest.approx(
        EACH["died"].sum() / EACH["exit"].sum(), rel=1e-4
    )
    assert_same(joint(DATA[DATA["id"] >= 10].drop(columns=["exit", "died"]), events=EACH), joint(blank))


def test_a_subject_with_no_covariate_is_left_out_and_counted():
    event, gone = "Surv(exit, died) ~ age + value(y)", DATA["id"] < 3
    fit = joint(DATA.assign(age=DATA["age"].mask(gone)), event)
    assert_same(fit, joint(DATA[~gone], event))
    assert f"{gone.sum()} rows where age is missing" in str(fit.summary()) and fit.n_subjects == 77


def test_a_code_for_missing_is_no_value_in_the_table_of_events():
    gone, formula = DATA["id"] < 3, "y ~ t + age + (1 + t | id)"
    each = EACH.assign(age=EACH["age"].mask(EACH["id"] < 3, -999))
    with pytest.raises(DataError, match="Column 'age' has -999"):
        joint(DATA[~gone], formula=formula, events=each)
    fit = joint(
        DATA.assign(age=DATA["age"].mask(gone, -999)), formula=formula, events=each, missing_codes="drop"
    )
    assert_same(fit, joint(DATA[~gone], formula=formula))


def test_a_status_that_is_blank_for_some_draws_a_warning():
    data = DATA.assign(cause=DATA["cause"].mask((DATA["cause"] == "none") & (DATA["id"] < 20)))
    with pytest.warns(
        LongmixWarning, match=r"'cause' is blank for \d+ of the 80 subjects, .* risks are too high"
    ):
        joint(data, "Surv(exit, cause == 'death') ~ value(y)")


def test_a_value_with_no_time_is_left_out_even_if_its_marker_has_no_trend():
    formula, lost = [LINE, "x ~ 1 + (1 | id)"], LAST & ~FIRST & (DATA["id"] < 10)
    data = DATA.assign(t=DATA["t"].mask(lost))
    assert_same(fit := joint(data, formula=formula), joint(DATA[~lost], formula=formula))
    for start in (None, 1):
        with pytest.warns(LongmixWarning, match="'t' is missing in"):
            found = fit.risk(data.head(30), start=start, horizon=2, draws=0)
        pd.testing.assert_frame_equal(
            found, fit.risk(data.head(30).dropna(), start=start, horizon=2, draws=0)
        )


def test_a_change_from_baseline_may_have_that_baseline_in_its_hazard():
    data = DATA.assign(change=DATA["y"] - DATA["age"])
    fits = (
        joint(data, f"Surv(exit, died) ~ age + value({own})", f"{own} ~ t + age + (1 + t | id)")
        for own in ("I(y - age)", "change")
    )
    assert_same(*fits)


ONE = DATA["id"] == DATA.loc[(DATA["died"] == 1) & ~FIRST, "id"].iloc[0]
WHO = rf"subject {DATA.loc[ONE, 'id'].iloc[0]}, in rows? \d"
REFUSED = {
    "visits after exit": (
        DATA.assign(exit=DATA["exit"].mask(ONE, 0.1)),
        {},
        f"visits after the exit for {WHO}",
    ),
    "an event at time 0": (DATA.assign(exit=DATA["exit"].mask(ONE, 0.0)), {}, f"at time 0 for {WHO}"),
    "a negative exit": (DATA.assign(exit=DATA["exit"].mask(ONE, -0.3)), {}, f"negative for {WHO}"),
    "exit at entry": (
        DATA.assign(entry=DATA["exit"] * ONE),
        {"event": "Surv(entry, exit, died) ~ value(y)"},
        f"not after the entry for {WHO}",
    ),
    "two causes": (
        DATA.assign(also=ONE),
        {"event": ["Surv(exit, died) ~ 1", "Surv(exit, also) ~ 1"]},
        f"at once for {WHO}",
    ),
    "two exits": (
        DATA.assign(end=DATA["exit"] + ONE),
        {"event": ["Surv(exit, cause == 'death') ~ 1", "Surv(end, cause == 'graft') ~ 1"]},
        f"different times for {WHO}",
    ),
    "a status that changes": (
        DATA.assign(died=DATA["died"].mask(ONE & FIRST, 0)),
        {},
        f"'died' changes within {WHO}",
    ),
    "a covariate that changes": (
        DATA,
        {"event": "Surv(exit, died) ~ x"},
        "'x' changes within .* as a marker",
    ),
    "a curve that changes": (
        DATA,
        {"formula": "y ~ t + x + (1 | id)"},
        "'x' changes within .* between visits",
    ),
    "three labels": (DATA, {"event": "Surv(exit, cause) ~ 1"}, r"as in Surv\(exit, cause == 'graft'\)"),
    "three codes": (DATA.assign(died=DATA["id"] % 3), {}, "has the values 0, 1 and 2. Say which"),
    "two unknown labels": (
        DATA.assign(died=DATA["died"].map({0: "b", 1: "a"})),
        {},
        "Say which is the event",
    ),
    "exit in days": (DATA.assign(exit=DATA["exit"] * 365.25), {}, "different units"),
    "exit in months": (DATA.assign(exit=DATA["exit"] * 12), {}, "different units"),
    "no events": (DATA.assign(died=0), {}, "No subject has the event 'died'"),
    "an empty column": (DATA.assign(died=np.nan), {}, "'died' has no values"),
    "a blank for no event": (
        DATA.assign(died=DATA["died"].replace(0, np.nan)),
        {},
        "'died' is blank for .* all the others had an event",
    ),
    "an exit only for an event": (
        DATA.drop(columns="exit"),
        {"events": EACH.assign(exit=EACH["exit"].where(EACH["died"] == 1))},
        "'exit' is blank for .* need their last contact",
    ),
    "time as a covariate": (
        DATA,
        {"events": EACH.assign(t=EACH["exit"]), "event": "Surv(t, died) ~ value(y) + value(y):t"},
        "'t' cannot be a covariate of a hazard",
    ),
    "an interval with none": (
        DATA,
        {"baseline": "piecewise", "baseline_knots": [1, 1.0001]},
        "Nobody has the event 'died' from 1 to",
    ),
    "a spline's piece with none": (
        DATA,
        {"baseline_knots": [1e-4]},
        "Separation: part of the follow-up|Too few subjects",
    ),
    "a group with none": (DATA.assign(died=DATA["died"] * DATA["arm"]), {}, "Separation: arm picks out"),
    "a knot outside": (DATA, {"baseline_knots": [40]}, "between 0 and the last exit"),
    "a constant covariate": (DATA.assign(one=1), {"event": "Surv(exit, died) ~ one"}, "cannot estimate one"),
    "no slope of their own": (
        DATA,
        {"formula": "y ~ t + (1 | id)", "event": "Surv(exit, died) ~ slope(y)"},
        r"cannot estimate slope\(y\)",
    ),
    "not in the events": (DATA.drop(columns="exit"), {"events": EACH[1:]}, "no row for subject 0"),
    "another arm in the events": (
        DATA,
        {"events": EACH.assign(arm=0)},
        "'arm' differs from that of the visits",
    ),
    "time as a factor": (
        DATA.assign(t=DATA["t"] // 3),
        {"formula": "y ~ factor(t) + (1 | id)"},
        "not as a factor",
    ),
    "an unknown time": (DATA, {"time": "years"}, "could be 't' or 'arm'"),
    "brownian": (DATA, {"formula": f"{LINE} + brownian(t | id)"}, r"cannot have brownian\(t \| id\)"),
    "centres": (
        DATA.assign(site=DATA["id"] % 8),
        {"formula": f"{LINE} + (1 | site)"},
        "[Cc]entres",
    ),
    "reml": (DATA, {"method": "reml"}, "REML does not apply"),
    "robust": (DATA, {"inference": "robust"}, "use the bootstrap"),
    "knots for weibull": (DATA, {"baseline": "weibull", "baseline_knots": [2]}, "has no knots"),
    "a baseline with no event": (
        DATA,
        {"event": None, "time": None, "baseline": "weibull"},
        "for a model with an event",
    ),
    "events with no event": (DATA, {"event": None, "time": None, "events": EACH}, "Give its formula too"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals(name):
    data, options, message = REFUSED[name]
    with pytest.raises((DataError, ModelError), match=message):
        joint(data, **options)


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ("died ~ value(y)", r"needs Surv\(\)"),
        ("Surv(exit, died) ~ y", r"write value\(y\)"),
        ("Surv(exit, died) ~ value(z)", "z is not an outcome"),
        ("Surv(exit, died) ~ I(value(y)^2)", "stands alone"),
        ("Surv(exit, died) ~ value(y):slope(y)", "two associations"),
        ("Surv(exit, died) ~ strata(arm)", "strata"),
        ("Surv(exit, died) ~ (1 | id)", "no random term"),
        ("Surv(exit, died, type = 'left') ~ 1", r"Write Surv\(exit, died\)"),
        ([VALUE, VALUE], "given twice"),
        (3, "event takes a formula"),
    ],
)
def test_bad_formulas(event, message):
    with pytest.raises(FormulaError, match=message):
        joint(event=event)


def test_surv_on_the_left_is_shown_its_place():
    with pytest.raises(FormulaError, match='event="Surv'):
        longmix.fit("Surv(exit, died) ~ arm + (1 | id)", DATA)


def test_a_marker_with_no_association_may_have_any_covariate():
    assert joint(formula=[LINE, "x ~ t + flag + (1 | id)"]).converged


def with_crp(crp, **options):
    """Only the hazard reads it. Subject j has 5 + j, but for the first three, who have `crp`."""
    place = pd.factorize(DATA.id)[0]
    data = DATA.assign(crp=[crp if j < 3 else 5.0 + j for j in place])
    said = Specification.of(LINE, event="Surv(exit, died) ~ crp", time="t", **options)
    return data, said, np.count_nonzero(place < 3)


def test_a_censored_covariate_of_the_hazard_fares_as_any_other():
    data, said, cells = with_crp("<4", censored="limit")
    dataset = build(said, data)
    assert dataset.events.columns["crp"][:4].tolist() == [4, 4, 4, 8]
    assert dataset.usage.censored == {"crp": cells}
    assert subject_covariates(dataset.design, data, None)["crp"][:4].tolist() == [4, 4, 4, 8]
    assert len(build(with_crp("<4", censored="missing")[1], data).events.exit) == len(EACH) - 3
    measured, said, _ = with_crp(4.0)
    with pytest.raises(DataError, match="'crp' has a censored value"):
        subject_covariates(build(said, measured).design, data, None)


def test_a_code_dropped_from_a_covariate_of_the_hazard_is_reported():
    data, said, cells = with_crp(999.0, missing_codes="drop")
    assert (
        f"In crp, the code 999 was taken as missing, in {cells} of the rows." in build(said, data).usage.notes
    )
