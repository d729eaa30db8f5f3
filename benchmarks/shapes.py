"""How time and memory grow on cohorts of unusual shape: a fit with its coefficients and variances."""

import harness
from cohorts import registry, with_covariates, with_holes

import longmix


def fitting(data, terms="", **options):
    outcomes = ", ".join(data.filter(regex=r"^y\d"))

    def work():
        fit = longmix.fit(f"{outcomes} ~ age + arm + t {terms} + (1 + t | id)", data, **options)
        assert fit.converged and len(fit.coefficients) and len(fit.variances)

    return work


HUNDRED = "".join(f" + x{j}" for j in range(100))
CASES = {
    "3 markers, 10 visits, by subjects": (10_000, lambda n: fitting(registry(n, 10, 3))),
    "the same, a fifth of cells missing": (10_000, lambda n: fitting(with_holes(registry(n, 10, 3), 0.2))),
    **{
        f"the first, {name}": (10_000, lambda n, name=name: fitting(registry(n, 10, 3), structure=name))
        for name in ("independent", "scaled")
    },
    "8 markers, by subjects": (300, lambda n: fitting(registry(n, 8, 8))),
    "6 markers in 63 patterns, by subjects": (300, lambda n: fitting(with_holes(registry(n, 8, 6), 0.3))),
    "2 markers, and then 20, on 300 subjects": (2, lambda n: fitting(registry(300, 10, n))),
    "the same at 8 visits, where G is singular": (2, lambda n: fitting(registry(300, 8, n))),
    "100 covariates, by subjects": (1000, lambda n: fitting(with_covariates(registry(n), 100), HUNDRED)),
    "the same, robust errors": (
        1000,
        lambda n: fitting(with_covariates(registry(n), 100), HUNDRED, inference="robust"),
    ),
    "12 subjects, 2 markers, by visits": (2000, lambda n: fitting(registry(12, n, 2))),
    "2 visits, 2 markers, by subjects": (20_000, lambda n: fitting(registry(n, 2, 2))),
}

if __name__ == "__main__":
    harness.growth(__doc__, CASES)
