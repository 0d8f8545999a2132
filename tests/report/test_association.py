import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import pearsonr
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.stats.multitest import multipletests

import probgm as pg
from probgm.data.censoring import censored_times, events_in


@pytest.fixture(scope="module")
def fit():
    return pg.GFA().fit(pg.simulate_factors(150, shared=2, private=1, waves=0).views)


@pytest.fixture(scope="module")
def known(fit):
    rng, z = np.random.default_rng(0), fit.factors
    times, ends = np.ceil(20 * rng.exponential(np.exp(-z["factor2"]))), rng.integers(1, 40, 150)
    frame = pd.DataFrame(
        {
            "dose": z["factor1"] + 2 * rng.normal(size=150),
            "stage": pd.cut(z["factor3"] + rng.normal(size=150), 3, labels=list("abc")).astype(str),
            "wait": np.minimum(times, ends),
            "seen": 1.0 * (times <= ends),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1).assign(name=z.index, site="x").iloc[::-1]


def test_the_tests_are_those_of_statsmodels_and_scipy(fit, known):
    table = fit.associate(known, survival={"wait": "seen"})
    assert set(table["variable"]) == {"dose", "stage", "wait", "seen"}
    np.testing.assert_allclose(table["q_value"], multipletests(table["p_value"], method="fdr_bh")[1])
    rows, data = table.set_index(["variable", "factor"]), known.join(fit.factors)
    assert rows["significant"][[("dose", "factor1"), ("wait", "factor2"), ("stage", "factor3")]].all()
    for factor in fit.factor_names:
        line = pearsonr(*data[["dose", factor]].dropna().to_numpy().T)
        means = smf.ols(f"{factor} ~ stage", data).fit()
        some = data.dropna(subset=["wait", "seen"])
        hazard = PHReg(some["wait"], some[[factor]] / some[factor].std(), some["seen"], ties="efron").fit()
        expected = {
            "dose": [line.pvalue, line.statistic, *line.confidence_interval(0.9)],
            "stage": [means.f_pvalue, max(means.rsquared_adj, 0), np.nan, np.nan],
            "wait": [hazard.pvalues[0], *np.exp([hazard.params[0], *hazard.conf_int(0.1)[0]])],
        }
        for name, values in expected.items():
            found = rows.loc[(name, factor), ["p_value", "effect", "lower", "upper"]]
            np.testing.assert_allclose(found.to_numpy(float), values, rtol=1e-5)


def test_unrelated_variables_hold_the_error_rate(fit):
    rng = np.random.default_rng(1)
    columns = {
        f"x{i}": rng.lognormal(size=150) if i % 2 else rng.choice(list("abc"), 150) for i in range(100)
    }
    columns |= {f"wait{i}": rng.exponential(size=150) for i in range(50)} | {"seen": rng.random(150) < 0.5}
    table = fit.associate(pd.DataFrame(columns), {f"wait{i}": "seen" for i in range(50)})
    assert 0.025 < (table["p_value"] < 0.05).mean() < 0.075
    assert not table["significant"].any()


@pytest.mark.parametrize(
    ("times", "events", "expected"),
    [
        (["time"], ["status"], [0]),
        (["OS.time", "PFI.time"], ["PFI", "OS"], [1, 0]),
        (["OS_MONTHS"], ["ER_STATUS", "OS_STATUS"], [1]),
        (["days_to_last_followup", "age_years"], ["vital_status"], [0]),
        (["days"], ["ER_status", "treated", "censored"], []),
        (["weight"], ["died"], []),
    ],
)
def test_censored_times_are_told_by_their_names(times, events, expected):
    frame = pd.DataFrame(dict.fromkeys(times, np.arange(20.0)) | dict.fromkeys(events, np.arange(20) % 2))
    assert censored_times(frame, None) == {times[i]: events[j] for i, j in enumerate(expected)}
    assert censored_times(frame, {}) == {}


@pytest.mark.parametrize("events", [["treatedAfter", "died"], ["died", "treatedAfter"]])
def test_times_without_a_shared_word_are_paired_by_their_values_or_not_at_all(events):
    treatment, death, end = np.random.default_rng(0).exponential(1, (3, 60))
    last = np.minimum(death, end)
    columns = {
        "T5": np.minimum(treatment, last),
        "T6": last,
        "treatedAfter": treatment < last,
        "died": death < end,
    }
    frame = pd.DataFrame(columns)[["T5", "T6", *events]]
    assert censored_times(frame, None) == {"T5": "treatedAfter", "T6": "died"}
    with pytest.raises(pg.InputError, match="not clear which of the events"):
        censored_times(frame.assign(T5=treatment), None)


@pytest.mark.parametrize(
    "codes", [(0, 1), (1, 2), (False, True), ("Alive", "Dead"), ("0:LIVING", "1:DECEASED"), ("no", "YES")]
)
def test_events_are_read_as_people_code_them(codes):
    np.testing.assert_array_equal(events_in(pd.Series([*codes, None])), [0, 1, np.nan])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"survival": {"wait": "died"}}, "no column 'died'"),
        ({"survival": {"wait": "stage"}}, "Code an event as 1"),
        ({"survival": {"dose": "seen"}}, "not negative"),
        ({"survival": "wait"}, "must be a dict"),
        ({"fdr": 5}, "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(fit, known, options, words):
    with pytest.raises(pg.InputError, match=words):
        fit.associate(known, **options)
