"""Two real processes on the loopback interface, each with half of the rows, against one with all."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probgm as pg


@pytest.fixture(scope="module")
def data():
    return {
        name: {
            view: frame.to_numpy()
            for view, frame in pg.simulate_factors(
                1201, (14, 9), shared=2, private=1, missing=missing, seed=3
            ).views.items()
        }
        for name, missing in (("complete", 0.0), ("holes", 0.1))
    }


@pytest.fixture(scope="module")
def results(data, tmp_path_factory, in_two_processes):
    folder = tmp_path_factory.mktemp("shards")
    for name, views in data.items():
        for view, values in views.items():
            np.save(folder / f"{name}-{view}.npy", values)
    return in_two_processes(Path(__file__).with_name("shard_worker.py"), folder)


@pytest.mark.parametrize("case", ["complete", "holes", "groups"])
def test_two_processes_give_the_answer_of_one(data, results, case):
    if case == "groups":
        views = {view: values[:300] for view, values in data["holes"].items()}
        reference = pg.GFA(6).fit(views, groups=np.repeat(["a", "b", "c"], 100))
    else:
        reference = pg.GFA(6).fit(data[case])
    elbos, loadings, sds, factors = zip(*(result[case] for result in results), strict=True)
    assert elbos[0] == elbos[1] == pytest.approx(reference.elbo, abs=1e-4)
    pd.testing.assert_frame_equal(pd.concat(loadings[1]), pd.concat(reference.loadings), atol=1e-4)
    pd.testing.assert_frame_equal(pd.concat(sds[1]), pd.concat(reference.loading_sd), atol=1e-5)
    assert len(factors[0]) == len(reference.factors) // 2
    pd.testing.assert_frame_equal(pd.concat(factors), reference.factors, atol=1e-4)


def test_the_processes_start_from_the_same_pilot(results):
    assert results[0]["pilot"][0] == results[1]["pilot"][0] != results[0]["holes"][0]
    assert results[0]["pilot"][0] == pytest.approx(results[0]["holes"][0], abs=0.5)


def test_a_sweep_sends_as_much_for_four_times_the_rows(results):
    sent = results[0]["by_sweep"]
    assert 0 < sent[300, 4] == sent[1201, 4]


def test_bad_input_in_one_process_stops_both(results):
    assert "infinite value" in results[1]["infinite"]
    assert "Process 1 failed" in results[0]["infinite"]
    assert all("views differ" in result["columns"] for result in results)


def test_a_shard_is_not_fitted_alone_by_mistake(results):
    assert "Pass sharded=True" in results[0]["alone"]


def test_ctrl_c_in_one_process_leaves_both_with_the_fit_so_far(results):
    assert results[0]["interrupted"] == results[1]["interrupted"]
    assert "interrupted" in results[0]["interrupted"][1]
