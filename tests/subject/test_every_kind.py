"""The integral and the draws beside other families, events, limits, unequal spread, groups and centres."""

from dataclasses import replace

import numpy as np
import pytest
from event_oracle import cohort
from known_draws import level, scattered, truth, with_distributions
from latent_oracle import prior_effects, values_given
from scipy import special

import longmix
from longmix.design.events.hazards import survival_of
from longmix.fitting.prepare import prepare
from longmix.model.simulate import draw_outcomes
from longmix.model.specification import Specification
from longmix.subject.draws import draw_effects
from longmix.subject.importance import log_likelihood

LINE, BOTH = "y ~ t + (1 + t | id)", "y, x ~ t + (1 | id)"
SKEW_T, SUBJECT = ("skew-t", "skew-t"), ("skew-t", "skew-t", "subject")
FLAT = {"time": "t", "baseline": "piecewise", "baseline_knots": []}
N = 150_000


def table():
    data = cohort(4, 12, end=3.0, gap=1.0, rate=0.3)
    steps, subject = np.arange(len(data)), data["id"]
    return data.assign(
        count=steps % 3,
        size=steps % 3 + 0.5,
        n=0.3 + steps % 4,
        site=subject % 3,
        entry=data["exit"] * 0.6 * (subject % 3 > 0),
        cause=np.where(data["died"], np.where(subject % 2, "death", "graft"), "none"),
    )


def posed(formula, names, data=None, **options):
    """With values drawn from the model."""
    problem = prepare(Specification.of(formula, **options), table() if data is None else data)
    problem = with_distributions(problem, *names)
    panel, model = problem.panel, problem.model
    point = truth(model, np.resize([0.5, -0.2], panel.coefficient_slices[-1].stop))
    further = [block for block in problem.blocks if block.name not in point.arrays]
    others = {block.name: np.resize([-0.8, 0.5, -0.3], block.shape) for block in further}
    residuals = level(model.residuals, [range(len(panel.y))], 1.2, [1.5, -1.0])
    point = replace(point, residuals=residuals, dispersion=np.full(len(panel.y), 2.5), others=others)
    y = draw_outcomes(panel, model, point, np.random.default_rng(5))
    return problem, replace(panel, y=np.where(panel.observed, y, np.nan)), point


def with_limits(panel, outcomes=slice(None)):
    """The lowest two fifths of each outcome, and its highest fifth."""
    (low, high), sides = np.nanquantile(panel.y, [0.4, 0.8], axis=1)[..., None], np.zeros(panel.y.shape)
    sides[outcomes] = ((panel.y > high) * 1.0 - (panel.y < low))[outcomes]
    return replace(panel, y=np.where(sides, panel.y.clip(low, high), panel.y), sides=sides)


def assert_matches(problem, panel, point, subjects=range(4), follow_up=None, **given):
    """`follow_up(subject, b)` is its log density given b, and the log probability of entering."""
    model, rng, layout = problem.model, np.random.default_rng(9), problem.model.layout
    found = log_likelihood(panel, model, point[None], 1, tolerance=0.01, **given)
    effects, weights = draw_effects(panel, model, point[None][np.zeros(8000, int)], 2, **given)
    for i in subjects:
        b, entering = prior_effects(layout, point.effects, N, rng), 0.0
        if known := "centres" in given and given["centres"][i] >= 0:
            b[:, layout.of_centre] = point.others["centre_effects"][given["centres"][i]]
            assert (effects[i][:, layout.of_centre] == b[0, layout.of_centre]).all()
        log_density, v = values_given(panel, model, point, i, b, rng) if i < panel.n_subjects else (0.0, None)
        if follow_up:
            events, entering = follow_up(i, b)
            log_density, entering = log_density + events, np.log(np.exp(entering).mean())
        w = special.softmax(log_density)
        error = np.sqrt(w @ w + found.variance[i])
        assert error < 0.05
        assert found.values[0, i] == pytest.approx(
            special.logsumexp(log_density) - np.log(N) - entering, abs=4 * error
        )
        free = ~(layout.of_centre & known)
        theirs, ours = b[:, free], effects[i][:, free]
        if weights is not None and v is not None:
            theirs, ours = np.c_[theirs, v], np.c_[ours, weights[i, :, -1]]
        for q in (0.05, 0.5, 0.95):
            below = w @ (theirs < np.quantile(ours, q, axis=0))
            np.testing.assert_allclose(below, q, atol=4.5 * np.sqrt(q * (1 - q) * (w @ w + 1 / 4000)))


@pytest.mark.parametrize(
    ("family", "column", "effects"),
    [
        ("binomial", "flag", "skew-t"),
        ("binomial", "flag", "normal"),
        ("poisson", "count", "t"),
        ("negbin", "count", "skew-normal"),
        ("gamma", "size", "skew-t"),
        ("ordinal", "count", "skew-t"),
    ],
)
def test_each_family_alone(family, column, effects):
    assert_matches(*posed(f"{column} ~ t + (1 + t | id)", (effects,), family=family))


@pytest.mark.parametrize(
    ("structure", "names"), [("separate", SKEW_T), ("scaled", SUBJECT), ("independent", SKEW_T)]
)
def test_a_count_beside_a_skewed_outcome_with_weights_and_limits(structure, names):
    options = {"family": {"count": "poisson"}, "structure": structure, "weights": "n"}
    problem, panel, point = posed("y, count ~ t + (1 | id)", names, **options)
    assert_matches(problem, with_limits(panel, 0), point)


RESIDUALS = [("normal", own) for own in ("normal", "t", "skew-normal", "skew-t")] + [
    ("t", "t", "subject"),
    SUBJECT,
]


@pytest.mark.parametrize("names", RESIDUALS, ids="/".join)
@pytest.mark.parametrize("formula", [LINE, BOTH])
def test_censored_cells_one_or_several_at_a_visit(formula, names):
    problem, panel, point = posed(formula, names)
    panel = with_limits(panel)
    if len(panel.y) > 1:
        panel.y[1, 1] = np.nan
        assert set(panel.censored[:, : panel.starts[4]].sum(axis=0)) >= {1, 2}
    assert_matches(problem, panel, point)


@pytest.mark.parametrize("names", [(), SKEW_T, SUBJECT], ids="/".join)
@pytest.mark.parametrize("limits", [False, True])
def test_weights_and_a_formula_for_sigma(names, limits):
    problem, panel, point = posed(BOTH, names, weights="n", sigma={"y": "~ t + arm"})
    assert_matches(problem, with_limits(panel) if limits else panel, point)


@pytest.mark.parametrize("names", [(), SKEW_T], ids="/".join)
def test_a_covariance_by_group(names):
    assert_matches(*posed("y ~ t + (1 + t | gr(id, by = arm))", names))


@pytest.mark.parametrize("names", [(), SKEW_T], ids="/".join)
@pytest.mark.parametrize("outcomes", ["y", "y, count"])
def test_known_centres_and_new_ones(outcomes, names):
    options = {"family": {"count": "poisson"}, "structure": "scaled"} if "," in outcomes else {}
    problem, panel, point = posed(f"{outcomes} ~ t + (1 | id) + (1 + t | site)", names, **options)
    point = replace(point, others={"centre_effects": np.array([[0.7, -0.2], [-0.5, 0.3], [0.2, 0.1]])})
    centres = np.resize([2, -1, 0, 1], panel.n_subjects)
    assert_matches(problem, with_limits(panel, 0) if options else panel, point, centres=centres)
    with pytest.raises(ValueError, match="each subject's place"):
        log_likelihood(panel, problem.model, point[None], 0)


def spans(problem):
    known = problem.data.follow_up
    before = (0 * known.entry, known.entry) if known.entry.any() else None
    return survival_of(problem.design, problem.aliasing.kept, known, before, 2)


@pytest.mark.parametrize("names", [(), ("skew-normal", "t"), SUBJECT], ids="/".join)
def test_competing_events_with_late_entry_and_subjects_with_no_value(names):
    data = table()
    data.loc[data["id"].isin([3, 4]), "y"] = np.nan
    events = [f"Surv(entry, exit, cause == '{cause}') ~ value(y) + slope(y)" for cause in ("death", "graft")]
    problem, panel, point = posed(LINE, names, data, event=events, **FLAT)
    point.others["hazard_1"][:] = -0.6, 0.4
    known, alphas = problem.data.follow_up, np.array([point.others[f"hazard_{c}"] for c in range(2)])

    def follow_up(i, b):
        start, slope = (point.coefficients + b).T
        first, growth = -0.8 + alphas @ [start, slope], alphas[:, :1] * slope
        until_exit, until_entry = (
            (np.exp(first.clip(None, 50)) * special.exprel((growth * end).clip(None, 50)) * end).sum(axis=0)
            for end in (known.exit[i], known.entry[i])
        )
        return (np.arange(1, 3) == known.cause[i]) @ (
            first + growth * known.exit[i]
        ) - until_exit, -until_entry

    subjects = [0, 1, 2, *np.flatnonzero(known.cause)[:3], 10, 11]
    assert panel.n_subjects == 10 and set(known.cause[subjects]) == {0, 1, 2}
    assert_matches(problem, panel, point, subjects, follow_up, survival=spans(problem))


def test_a_subject_who_is_known_only_at_time_0_has_no_effect_to_integrate():
    problem, panel, point = posed("y ~ t + (0 + t | id)", ("skew-t", "skew-normal"))
    panel.y[0, 1 : panel.starts[1]] = panel.y[0, panel.starts[1] + 1 : panel.starts[2]] = np.nan
    sides = np.zeros(panel.y.shape)
    sides[0, 0] = -1
    assert_matches(problem, replace(panel, sides=sides), point, range(2))


def test_the_reported_error_is_the_real_one_under_varied_draws():
    problem, panel, point = posed("y, flag ~ t + (1 | id)", SKEW_T, family={"flag": "binomial"})
    panel, draws = with_limits(panel, 0), scattered(point, (300,), spread=0.1)
    rough, fine = (log_likelihood(panel, problem.model, draws, *own) for own in [(1,), (2, 0.02)])
    errors = (rough.values - fine.values) / np.sqrt(rough.variance + fine.variance)
    assert rough.variance.max() < 0.015
    assert errors.std() == pytest.approx(1, abs=0.1)
    assert abs(errors.mean()) < 0.06


FITTED = {
    "families": ("y, flag ~ t + (1 | id)", {"family": {"flag": "binomial"}, "weights": "n"}),
    "limits": ("low, x ~ t + (1 | id)", {"censored": "model", "family": "lognormal"}),
    "spread": (LINE, {"sigma": "~ t", "weights": "n", "method": "ml"}),
    "event": (LINE, {"event": "Surv(entry, exit, died) ~ arm + value(y) + slope(y)", "time": "t"}),
}


@pytest.mark.parametrize("kind", FITTED)
def test_normal_levels_give_the_likelihood_of_a_fit(kind):
    data, (formula, options) = cohort(6, 80), FITTED[kind]
    data = data.assign(
        n=1 + data.index % 3,
        entry=data["exit"] * 0.3 * (data["id"] % 2),
        low=np.where(data["y"] < 8, "<8", data["y"].astype(str)),
    )
    fit = longmix.fit(formula, data, **options)
    estimate, survival = fit.estimate, spans(fit.estimate) if kind == "event" else None
    found = log_likelihood(estimate.panel, estimate.model, estimate.point[None], 1, 0.003, survival=survival)
    assert found.variance.sum() < 0.03**2
    assert found.values.sum() == pytest.approx(fit.loglik, abs=0.01 + 4 * found.variance.sum() ** 0.5)
