"""Each check of a factor fit, where it fails."""

import pytest

import probgm as pg


def test_diagnose_notices_serially_correlated_rows(truth):
    waves = pg.GFA().fit(pg.simulate_factors().views).diagnose()
    assert waves.table().loc["serial_correlation", "status"] == "caution"
    assert "`blocks`" in str(waves)
    assert pg.GFA().fit(truth.views).diagnose().table().loc["serial_correlation", "status"] == "ok"


@pytest.mark.parametrize(("scale", "cautioned"), [(True, True), (False, False)])
def test_diagnose_notices_one_noise_level_on_standardised_features(truth, scale, cautioned):
    fit = pg.GFA(noise=pg.GammaNoise(per="view"), scale=scale).fit(truth.views)
    assert ("noise" in fit.diagnose().table().index) == cautioned
