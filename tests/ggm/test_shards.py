"""Two real processes on the loopback interface, each with half of the rows, against one with all."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probgm as pg
from probgm.ggm.data import prepare


@pytest.fixture(scope="module")
def data():
    drawn = pg.simulate_mixture((700, 500), 8, shift=2.0, seed=1)
    complete, groups, rows = drawn.data.to_numpy(), drawn.labels.to_numpy(), np.arange(1200)
    awkward = np.where(np.random.default_rng(0).random(complete.shape) < 0.05, np.nan, complete)
    awkward[10], awkward[900, 2] = np.nan, 1e6
    # Each process knows only one of the labels.
    labels = np.where((rows % 10 == 0) & (groups == (rows < 600)), groups, -1)
    return {"complete": complete, "awkward": awkward, "labels": labels}


@pytest.fixture(scope="module")
def results(data, tmp_path_factory, in_two_processes):
    folder = tmp_path_factory.mktemp("shards")
    for name, values in data.items():
        np.save(folder / name, values)
    return in_two_processes(Path(__file__).with_name("shard_worker.py"), folder)


@pytest.mark.parametrize("case", ["small", "awkward", "labels"])
def test_two_processes_give_the_answer_of_one(data, results, case, monkeypatch):
    monkeypatch.setattr(prepare, "PILOT_ROWS", 300)
    values = data.get(case) if case == "awkward" else data["complete"][: 300 if case == "small" else None]
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        one = pg.MixtureGGM(3).fit(
            values, labels=data["labels"] if case == "labels" else None, stream=case != "small"
        )
    first, second = (result[case] for result in results)
    assert one.n_groups == 2
    assert first["objective"] == second["objective"] == pytest.approx(one.objective, abs=1e-8)
    np.testing.assert_allclose(second["precisions"], one.precisions, atol=1e-6)
    assert list(second["classes"]) == list(one.classes)
    assert len(first["responsibilities"]) == len(values) // 2
    together = pd.concat([first["responsibilities"], second["responsibilities"]])
    pd.testing.assert_frame_equal(together, one.responsibilities, atol=1e-6)
    assert {*first["notes"], *second["notes"]} == set(one.notes)


def test_a_sweep_sends_as_much_for_four_times_the_rows(results):
    sent = results[0]["by_sweep"]
    assert 0 < sent[300, 2] == sent[1200, 2]


def test_ctrl_c_in_one_process_leaves_both_the_best_fit(results):
    first, second = (result["interrupted"] for result in results)
    assert (first["converged"], first["n_groups"]) == (False, 2)
    np.testing.assert_array_equal(first["precisions"], second["precisions"])


def test_bad_input_in_one_process_stops_both(results):
    assert "infinite value" in results[1]["infinite"]
    assert "Process 1 failed" in results[0]["infinite"]
    assert all("columns differ" in result["columns"] for result in results)
