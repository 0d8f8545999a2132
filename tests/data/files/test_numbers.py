import numpy as np
import pytest

CLEAN = "id,a,b,c\ns1,0.5,-2,30.25\ns2,1.5,4,0.001\ns3,2.25,7,8\n"
VALUES = [[0.5, -2, 30.25], [1.5, 4, 0.001], [2.25, 7, 8]]


@pytest.mark.parametrize("word", ["", "NA", "na", "N/A", "NaN", "#N/A", "NULL", "None", ".", "-", " NA "])
def test_spellings_of_missing(read, word):
    expected = np.array(VALUES)
    expected[1, 1] = np.nan
    np.testing.assert_array_equal(read(CLEAN.replace(",4,", f",{word},")), expected)


def test_logical_values_are_numbers(read):
    assert read("id,a\ns1,TRUE\ns2,FALSE\n")["a"].tolist() == [1, 0]


def test_thousands_separators_once_the_mark_is_named(read):
    content = "id;a\ns1;1.234\ns2;987\n"
    assert read(content, decimal=",")["a"].tolist() == [1234, 987]
    assert read(content, decimal=".")["a"].tolist() == [1.234, 987]
    assert read('id,a\ns1,"1,234.5"\n', decimal=".")["a"].tolist() == [1234.5]


@pytest.mark.parametrize("decimal", ".,")
def test_numbers_are_rounded_as_python_rounds_them(read, decimal):
    rng = np.random.default_rng(0)
    cells = [f"{value:.20e}" for value in rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)]
    cells += ["4.9e-324", "9007199254740993", "+1.5", "-.5", "2."]
    content = "id;a\n" + "".join(f"s{i};{cell}\n" for i, cell in enumerate(cells)).replace(".", decimal)
    assert read(content)["a"].tolist() == [float(cell) for cell in cells]


@pytest.mark.parametrize(
    ("cell", "value"), [("\u22121,5", -1.5), ("\uff11\uff12", 12), (",", np.nan), ("nA", np.nan)]
)
def test_rare_spellings_beside_usual_ones(read, cell, value):
    frame = read(f"id;a\ns1;0,5\ns2;TRUE\ns3;.\ns4;{cell}\n")
    np.testing.assert_array_equal(frame["a"], [0.5, 1, np.nan, value])
