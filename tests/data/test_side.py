import numpy as np
import pandas as pd
import pytest

import probgm as pg
from probgm.data.side import per_sample
from probgm.data.table import as_table

NAMED = pd.Index(["s1", "s2", "s3"])
NUMBERED = as_table(np.eye(3)).samples
ALIGNED = {
    "list": (["x", "y", "z"], NAMED),
    "categorical": (pd.Categorical(["x", "y", "z"]), NAMED),
    "numbered series": (pd.Series(["x", "y", "z"]), NAMED),
    "named series": (pd.Series({"s3": "z", "s9": "w", "s1": "x", "s2": "y"}), NAMED),
    "mapping": ({"s3": "z", "s1": "x", "s2": "y"}, NAMED),
    "id column": (pd.DataFrame({"id": ["s3", "s1", "s2"], "v": ["z", "x", "y"]}), NAMED),
    "numbers for text": ({9: "z", 7: "x", 8: "y"}, pd.Index(["7", "8", "9"])),
    "names for an array": (pd.Series(["x", "y", "z"], ["c", "b", "a"]), NUMBERED),
    "split series for an array": (pd.Series(["x", "y", "z"], [2, 7, 0]), NUMBERED),
    "filtered data": (pd.Series(["w", "x", "z", "y"]), pd.Index([1, 3, 2])),
    "list for shuffled data": (["x", "y", "z"], pd.Index([2, 0, 1])),
    "shuffled together": (pd.Series(["x", "y", "z"], [2, 0, 1]), pd.Index([2, 0, 1])),
}


@pytest.mark.parametrize("case", ALIGNED)
def test_side_information_lines_up(case):
    values, samples = ALIGNED[case]
    frame = per_sample(values, samples, "labels")
    assert frame.index.equals(samples)
    assert frame.to_numpy().tolist() == [["x"], ["y"], ["z"]]


@pytest.mark.parametrize(
    ("values", "samples", "message"),
    [
        (["x", "y"], NAMED, "2 rows"),
        ({"s1": "x"}, NAMED, "no value.*'s2', 's3'"),
        ({7: "x"}, pd.Index(["007"]), "do not match"),
        (pd.Series(["x", "y"], ["s1", "s1"]), NAMED, "repeated"),
        (pd.Series(["x", "y", "z"]), pd.Index([2, 0, 1]), "different orders"),
        (pd.Series(["x", "y", "z"], [2, 0, 1]), NUMBERED, "different orders"),
        (3, NAMED, "one value for each"),
    ],
)
def test_side_information_that_cannot_line_up(values, samples, message):
    with pytest.raises(pg.InputError, match=message):
        per_sample(values, samples, "labels")


def test_partial_labels_and_files(tmp_path):
    (tmp_path / "labels.csv").write_text("id,diet\ns3,z\ns1,x\n")
    frame = per_sample(tmp_path / "labels.csv", NAMED, "labels", partial=True)
    assert frame["diet"].fillna("unknown").tolist() == ["x", "unknown", "z"]
    assert per_sample({0: "x"}, NUMBERED, "labels", partial=True)[0].isna().tolist() == [False, True, True]
