import pytest

from probgm.cli.messages import in_options


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set transpose=True, or ids='gene id'.", "Set --transpose, or --ids 'gene id'."),
        ("Name it, as in separator=';'.", "Name it, as in --separator ';'."),
        ("Raise max_sweeps, or go on from it with init=.", "Raise --max-sweeps."),
        ("Column 'max_groups' of a/max_groups.csv", "Column 'max_groups' of a/max_groups.csv"),
        ("The fit's bound is max_factors, the user's.", "The fit's bound is --max-factors, the user's."),
        ("Raise target_accept in pg.NUTS.", "Raise target_accept, from Python."),
        ("Those of method='nuts' allow for it.", "Those of --method nuts allow for it."),
        ("two\nlines", "two lines"),
    ],
)
def test_arguments_become_options_and_names_are_left_alone(message, expected):
    assert in_options(message) == expected
