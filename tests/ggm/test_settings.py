"""Settings are checked when the model is made."""

import pytest

import probgm as pg


@pytest.mark.parametrize(
    ("settings", "match"),
    [
        ({"max_groups": 0}, "max_groups"),
        ({"penalty": "mcp"}, "pg.MCP"),
        ({"lambdas": (0.1, 0.1)}, "three numbers"),
        ({"lambdas": (0.1, -1, 0.1)}, "edges"),
        ({"lambdas": (0.1, 0.1, 0.1, 0.1), "share_edges": False}, "share_edges"),
        ({"criterion": "aic"}, "'ebic'"),
        ({"search": "published"}, "need lambdas"),
    ],
)
def test_bad_settings_are_refused(settings, match):
    with pytest.raises(pg.InputError, match=match):
        pg.MixtureGGM(**settings)
