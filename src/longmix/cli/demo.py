"""longmix demo"""

from longmix.errors import LongmixError


def demo() -> None:
    """Fit two markers at once, give a patient's risk of dialysis, fit a skew-t model, and write its report."""
    import longmix

    print("1. Two markers at once, in a simulated cohort of kidney transplants\n", flush=True)
    joint = longmix.fit(
        "bun, creatinine ~ month + I(month^2) + male + age + (1 + month | id)",
        longmix.simulate("transplant", seed=1),
        family="lognormal",
    )
    print(joint.summary())

    print(
        "\n\n2. One patient's risk of dialysis, from a simulated cohort whose eGFR is falling\n", flush=True
    )
    _risk()

    print("\n\n3. A curved, skewed marker, in a simulated cohort with chronic kidney disease\n", flush=True)
    skewed = longmix.sample(
        "egfr ~ diabetes + hypertension + ns(month, df=3) + (1 + month | id)",
        longmix.simulate("ckd", seed=1),
        tails="subject",
        seed=1,
    )
    print(skewed.summary(), flush=True)

    from longmix.report.html.provenance import Command

    try:
        path = skewed.report("demo-report.html", command=Command(("demo",), {}, seeded=True))
        print(f"\n\n4. The last model's report, with its plots, is in {path.resolve()}")
    except LongmixError as error:
        print(f"\n\n4. No report was written. {error} Run the demo in another folder to get one.")


def _risk() -> None:
    import pandas as pd

    import longmix
    from longmix.results.document import text_table

    event = "Surv(exit, dialysis) ~ value(egfr)"
    fit = longmix.fit("egfr ~ years + (1 + years | id)", longmix.simulate("dialysis", seed=1), event=event)
    visits = pd.DataFrame({"id": "new", "years": [0, 0.5, 1, 1.5, 2], "egfr": [38, 36, 31, 25, 21]})
    print(event, text_table(fit.hazards), "\nA new patient's visits:", text_table(visits), sep="\n")
    print("\nTheir risk within a year, as it stood at entry, after one year and after two:")
    print(text_table(fit.risk(visits, start=[0, 1, 2], horizon=1).drop(columns="extrapolated")), flush=True)
