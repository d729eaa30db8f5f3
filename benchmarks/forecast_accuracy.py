"""How well each model forecasts held-out patients' visits of years 2 to 7 from their first two years.

With --graft, GFR is modelled together with graft failure, by likelihood and with skew-t residuals, and the risks are
scored too.
"""

from dataclasses import dataclass

import harness
import pandas as pd

import longmix

START, HORIZON = 2, 5  # years
SPLINE = "ns(t, knots=[0.5, 2], boundary=[0, 7])"
EARLY_NOISE = "~ log(t + 0.05)"
SCORES = ["mae", "rmse", "crps", "coverage", "width", "gain", "gain_se"]
RISK_SCORES = ["auc", "brier", "gain", "gain_se", "predicted", "observed", "calibration_slope"]


@dataclass(frozen=True)
class Cohort:
    file: str
    time: str
    markers: tuple[str, ...]  # the first is forecast
    family: str
    covariates: str


COHORTS = (
    Cohort("leuven.csv", "years", ("gfr", "haematocrit"), "gaussian", "age + sex + weight"),
    Cohort("pbc.csv", "year", ("bilirubin", "albumin", "sgot"), "lognormal", "age + sex + drug"),
)


def prepared(data, cohort):
    """At most one visit a month, so that the patients with daily values do not swamp a model with no process."""
    data = data.rename(columns={cohort.time: "t"}).dropna(subset=cohort.markers[0])
    data = data[data.t <= START + HORIZON].sort_values(["id", "t"]).assign(month=lambda d: d.t * 12 // 1)
    return data.drop_duplicates(["id", "month"]).reset_index(drop=True)


def run_of(draws):
    return {"chains": 2, "warmup": draws // 2, "draws": draws, "seed": 1, "progress": False}


def models(cohort, data, draws):
    def formula(curve, own, markers=cohort.markers[:1]):
        return f"{', '.join(markers)} ~ {cohort.covariates} + {curve} + {own}"

    def fit(text, **options):
        return longmix.fit(text, data, family=cohort.family, **options)

    line, curve = "(1 + t | id)", f"(1 + {SPLINE} | id)"
    yield "linear", fit(formula("t", line))
    yield "spline", fit(formula(SPLINE, curve))
    yield "joint spline", fit(formula(SPLINE, curve, cohort.markers))
    if draws:
        options = {"family": cohort.family, "effects": "skew-t", **run_of(draws)}
        yield "skew-t spline", longmix.sample(formula(SPLINE, curve), data, **options)
    yield "ou", fit(formula("t", f"{line} + ou(t | id)"))
    yield "ou, sigma", fit(formula("t", f"{line} + ou(t | id)"), sigma=EARLY_NOISE)


def graft_models(data, run):
    """The visits stop at year 7, so follow-up is censored a year later."""
    data = data.assign(exit=data.fuyears.clip(upper=8), failure=data.failure * (data.fuyears <= 8))
    line = "gfr ~ t + age + sex + (1 + t | id)"
    formula = f"{line} + ou(t | id)"
    joint = {"event": "Surv(exit, failure) ~ age + value(gfr)", "time": "t"}
    yield "normal, no event", longmix.fit(formula, data)
    yield "normal, no process", longmix.fit(line, data, **joint)
    for name, sigma in {"normal": None, "normal, sigma": EARLY_NOISE}.items():
        try:
            yield name, longmix.fit(formula, data, **joint, sigma=sigma)
        except longmix.ModelError as refusal:
            print(f"\n{name}: {refusal}")
    if run["draws"]:
        posterior = longmix.sample(formula, data, **joint, **run)
        df = posterior.parameters.query("parameter == 'residual_df'")["estimate"].item()
        rhat, ess = posterior.diagnostics["rhat"].max(), posterior.diagnostics["ess_bulk"].min()
        print(f"\nskew-t, on all patients: df {df:.1f}, largest R-hat {rhat:.2f}, least bulk ESS {ess:.0f}")
        yield "skew-t", posterior


def graft_accuracy(data, protocol, draws):
    by_patient = {}
    for name, result in graft_models(data, run_of(draws)):
        found = result.validate("t", **protocol, outcome="gfr")
        print(f"\n{name}", *found.warnings, sep="\n")
        harness.show(found[["model", "subjects", *SCORES]])
        by_patient[name] = found.forecasts.query("model == 'model'").groupby("subject")["crps"].mean()
        if name != "normal, no event":
            harness.show(result.validate("t", **protocol)[["model", "subjects", "events", *RISK_SCORES]])
    for other in list(by_patient)[:-1]:
        gaps = by_patient[name] - by_patient[other]
        print(f"CRPS of {name} less {other}, on the same patients: {gaps.mean():.2f} (SE {gaps.sem():.2f})")


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=1, help="of the folds")
    parser.add_argument(
        "--draws", type=int, default=2000, help="in each of two chains; 0 leaves the sampler out"
    )
    parser.add_argument("--graft", action="store_true", help="the joint models of GFR and graft failure")
    options = harness.begin(parser)
    protocol = {"start": START, "horizon": HORIZON, "folds": options.folds, "seed": options.seed}
    protocol |= {"workers": 1, "progress": False}
    for cohort in COHORTS[:1] if options.graft else COHORTS:
        if (data := harness.load(options, cohort.file)) is None:
            continue
        if options.graft:
            graft_accuracy(prepared(data, cohort), protocol, options.draws)
            continue
        rows = {}
        for name, result in models(cohort, prepared(data, cohort), options.draws):
            found = result.validate("t", **protocol, outcome=cohort.markers[0])
            rows |= {"last value": found.iloc[1], name: found.iloc[0]}
            for text in found.warnings:
                print(f"{name}: {text}")
        scale = "log " * (cohort.family == "lognormal")
        print(f"{scale}{cohort.markers[0]}: {found.visits[0]:,} visits of {found.subjects[0]} patients")
        harness.show(pd.DataFrame(rows).T[SCORES].astype(float).reset_index(names="model"))


if __name__ == "__main__":
    main()
