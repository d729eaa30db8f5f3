"""What the figures draw is checked against the tables, or against the data."""

import io
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from reports import example, words
from saved_cases import CASES, IDS, cohort, newcomer, quietly, result

import longmix


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_text()]


def band_at(collection, x):
    points = collection.get_paths()[0].vertices
    heights = points[np.isclose(points[:, 0], x), 1]
    return heights.min(), heights.max()


@pytest.mark.parametrize("name", CASES)
def test_every_kind_draws_finite_axes_for_every_model(name):
    kinds = {"trajectories": {}, "curve": {"by": "arm"}, "forest": {}, "residuals": {}, "effects": {}}
    for kind, options in (kinds | {"forecast": {"history": newcomer()[0]}}).items():
        figure = result(name).plot(kind, **options)
        assert isinstance(figure, Figure)
        assert all(np.isfinite(axes.dataLim.get_points()).all() for axes in figure.axes if axes.has_data())


@pytest.mark.parametrize("name", ["reml", "binomial", "posterior"])
def test_the_curve_and_band_are_the_adjusted_means(name):
    model = result(name)
    axes, compared = (model.plot(kind, by="arm", start=1, end=3).axes[0] for kind in ("curve", "difference"))
    table = model.means("t", [2], by="arm")
    drawn = zip([*axes.lines, compared.lines[0]], [*axes.collections, *compared.collections], strict=True)
    for (line, band), row in zip(drawn, table.itertuples(), strict=True):
        assert np.interp(2, *line.get_data()) == pytest.approx(row.estimate)
        assert band_at(band, 2) == pytest.approx((row.lower, row.upper))


@pytest.mark.parametrize(
    ("terms", "time", "groups"),
    [
        ("dose + arm * t + (1 + t | id)", "t", ["control", "treated"]),
        ("dose + ns(t, df=2) + ns(age, df=2) + arm + (1 | id)", "t", []),
        ("smoker * t + age + on + (1 | id)", "t", ["FALSE", "TRUE"]),
        ("visit * arm + (1 | id)", "visit", ["control", "treated"]),
        ("C(number) + (1 | id)", "number", []),
    ],
)
def test_time_and_groups_are_found(terms, time, groups):
    data = cohort().assign(number=lambda d: d["t"] // 1, on=lambda d: d["dose"] > 1)
    figure = longmix.fit(f"y ~ {terms}", data.assign(visit="v" + data["number"].astype(str))).plot()
    assert figure.axes[0].get_xlabel() == time
    assert [text.get_text().upper() for key in figure.legends for text in key.texts] == [
        g.upper() for g in groups
    ]


def test_an_ambiguous_time_is_asked_for_and_no_time_gives_the_forest():
    fit = longmix.fit("y ~ t + dose + (1 | id)", cohort())
    with pytest.raises(longmix.ModelError, match=r"'t' or 'dose'.*time="):
        fit.plot()
    assert fit.plot(time="dose").axes[0].get_xlabel() == "dose"
    assert len(fit.plot("residuals").axes) == 2
    assert "arm: treated" in texts(longmix.fit("y ~ arm + (1 | id)", cohort()).plot())


def test_the_trajectories_are_the_subjects_values_in_order_of_time():
    data = cohort().dropna(subset=["y", "age"])
    fit = longmix.fit("y ~ t + (1 | id)", data.sample(frac=1, random_state=0))
    lines = fit.plot("trajectories").axes[0].collections[0].get_segments()
    expected = {tuple(own[["t", "y"]].to_numpy().ravel()) for _, own in data.groupby("id")}
    assert {tuple(line.ravel()) for line in lines} == expected


@pytest.mark.parametrize("by", ["arm", "smoker", "dose"])
def test_each_groups_running_median_is_of_its_own_values(by):
    data = cohort().dropna(subset="y").eval("t = t // 3")
    axes = (
        longmix.fit(f"y ~ t * {by} + (1 | id)", pd.concat([data] * 2)).plot("trajectories", time="t").axes[0]
    )
    drawn = [line.get_ydata() for line in axes.lines[1::2]]
    assert np.ravel(drawn) == pytest.approx(data.groupby([by, "t"])["y"].median().to_numpy())


def test_the_forecast_is_predicts_with_covariates_as_they_were_at_each_time():
    past = newcomer()[0].assign(dose=[1.0, 4.0, 2.0])
    fit = longmix.fit("y ~ t + dose + (1 + t | id)", cohort())
    axes = fit.plot("forecast", history=past, end=6, below=35).axes[0]
    x, y = axes.lines[0].get_data()
    rows = pd.DataFrame({"id": "new", "t": x, "dose": np.select([x < 1.1, x < 2], [1.0, 4.0], 2.0)})
    level, seen = (fit.predict(rows, history=past, interval=i, below=35) for i in ("true", "observation"))
    assert y == pytest.approx(level["estimate"].to_numpy())
    for band, table in zip(axes.collections, (seen, level), strict=False):
        assert band_at(band, 6) == pytest.approx(table[["lower", "upper"]].iloc[-1].to_numpy())
    assert f"{level['probability'].iloc[-1]:.0%}" in axes.get_title("left")
    assert "extrapolated" in texts(axes)


def test_a_fitted_subjects_forecast_does_not_show_their_id():
    figure = result("reml").plot("forecast", subject=IDS[4])
    assert (
        figure.axes[0].collections[2].get_offsets()[:, 1].tolist() == cohort()["y"][[20, 22, 23, 24]].tolist()
    )
    assert IDS[4] not in " ".join(texts(figure))


def test_the_forest_shows_ratios_and_leaves_out_what_depends_on_a_spline():
    fit = result("poisson")
    axes = fit.plot("forest").axes[0]
    assert axes.get_xscale() == "log"
    assert axes.lines[1].get_xdata() == pytest.approx(fit.ratios["ratio"][1:].to_numpy())
    limits = np.array(axes.collections[0].get_segments())[..., 0]
    assert limits == pytest.approx(fit.ratios[["lower", "upper"]][1:].to_numpy())
    labels = result("reml").plot("forest").axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["age", "smoker"]
    assert len(result("reml").plot("forest", terms=["ns(t,df=2)", "armtreated"]).axes[0].get_yticks()) == 3


def test_each_correlation_stands_between_its_two_labels():
    fit = quietly(longmix.fit, "y, w ~ t + (1 + t || id)", cohort())
    axes = fit.plot("correlations").axes[0]
    across, down = ([t.get_text() for t in own] for own in (axes.get_xticklabels(), axes.get_yticklabels()))
    values, table = (
        axes.collections[0].get_array(),
        fit.variances.query("kind == 'correlation' and term != ''"),
    )
    assert values.count() == len(table) == 2
    for row in table.itertuples():
        place = (
            down.index(f"{row.other_outcome}: {row.other_term}"),
            across.index(f"{row.outcome}: {row.term}"),
        )
        assert values[place] == row.estimate


def test_labels_reach_the_titles_of_a_covariance_over_visits_and_of_a_threshold():
    data = cohort().assign(visit=lambda table: "week " + table.groupby("id").cumcount().astype(str))
    fit = quietly(longmix.fit, "y ~ arm + visit + ar1(visit | arm / id)", data)
    labels = {"y": "GFR", "arm=control": "Placebo", "visit": "Visit", "visit=week 4": "End"}
    assert {"Over visits: GFR in Placebo", "End"} <= set(texts(fit.plot("correlations", labels=labels)))
    history = data.head(3)
    figure = fit.plot("forecast", history=history, time="visit", below=40, labels=labels)
    assert "below 40 at Visit = End:" in figure.axes[0].get_title("left")


def test_users_text_is_not_mathematics():
    for kind in ("trajectories", "curve", "difference", "forest", "correlations", "residuals", "effects"):
        figure = example("awkward").plot(kind)
        assert not any(text.get_parse_math() for text in figure.findobj(Text) if "$" in text.get_text())
    assert '_$\\frac$ & \\u202e"co"' in texts(example("awkward").plot())


def test_a_figure_shows_in_a_notebook_and_changes_no_settings():
    before = dict(matplotlib.rcParams)
    figure = result("reml").plot()
    assert figure._repr_png_()[0].startswith(b"\x89PNG")
    figure.savefig(file := io.BytesIO(), format="pdf")
    assert b"/Type3" not in file.getvalue()
    assert dict(matplotlib.rcParams) == before


def test_fitting_loads_no_matplotlib_and_plotting_no_pyplot():
    script = (
        "import sys, longmix; fit = longmix.fit('y ~ t + (1 | id)', longmix.simulate('skew', 20, seed=1));"
        "assert 'matplotlib' not in sys.modules; fit.plot()._repr_png_(); assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_unconverged_figure_says_so():
    assert any("NOT CONVERGED" in text for text in texts(result("posterior").plot()))
    assert not any("NOT" in text for text in texts(result("reml").plot()))


def test_so_do_the_figures_of_a_study_and_a_validation_that_rest_on_one(tmp_path):
    run = {"seed": 1, "workers": 1, "progress": False}
    study = quietly(longmix.study, result("posterior"), [20, 30], replicates=2, **run)
    validation = quietly(result("posterior").validate, folds=2, **run)
    for figure in (study.plot("power"), study.plot("performance"), validation.plot()):
        assert any("NOT CONVERGED" in text for text in texts(figure))
    assert {"subjects", "power"} <= set(texts(study.plot("power")))
    assert words(study.report(tmp_path / "study.html").read_text("utf-8")).count("NOT CONVERGED: do not") == 2
    assert not any("NOT" in text for text in texts(example("study").plot()))


@pytest.mark.parametrize("kind", ["curve", "difference", "forest"])
def test_a_figure_of_a_count_part_says_that_it_leaves_out_the_extra_zeros(kind):
    fit = quietly(
        longmix.fit, "count ~ arm * t + (1 | id)", cohort(), family="poisson", zero_inflation="~ arm"
    )
    assert "count (leaving out its extra zeros)" in texts(fit.plot(kind))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("residual", {}, "Did you mean 'residuals'"),
        ("curve", {"outcomes": "y"}, "Did you mean 'outcome'"),
        ("curve", {"by": "age"}, "too many values"),
        ("curve", {"time": "month"}, "no covariate 'month'"),
        ("difference", {"by": False}, "2 to 8 groups"),
        ("forecast", {}, "subject="),
        ("forecast", {"subject": "nobody"}, "no visits of subject 'nobody'"),
        ("forecast", {"subject": IDS[0], "end": 1}, "after the last visit"),
        ("forest", {"terms": "agee"}, "Did you mean 'age'"),
        ("chains", {}, "longmix.sample"),
    ],
)
def test_a_slip_is_named(kind, options, message):
    with pytest.raises(longmix.LongmixError, match=message):
        result("reml").plot(kind, **options)
