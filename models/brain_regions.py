"""Modelled on the fMRI study of Remes (2012): 2746 images, 4698 voxels in 25 regions, 100 factors allowed.

The scans are not public, so 45 factors are planted, each in its own set of regions.
"""

import numpy as np
import pandas as pd

import probgm as pg

rng = np.random.default_rng(0)
widths = 30 + rng.multinomial(4698 - 25 * 30, rng.dirichlet(np.full(25, 3.0)))
planted = rng.random((25, 45)) < 0.25
planted[:, :15] = np.eye(25, 15)  # local to one region
planted[:, 15] = True  # in the whole brain
regions = {f"region{m + 1:02}": int(width) for m, width in enumerate(widths)}
truth = pg.simulate_factors(2746, regions, active=planted, loading_sd=0.4, noise_variance=4.0)

# A study has one table of voxels, and a region for each.
voxels = pd.concat(truth.views.values(), axis=1)
fit = pg.GFA.published(max_factors=100).fit(pg.split_views(voxels, by=np.repeat(list(regions), widths)))

correlations = np.abs(np.corrcoef(truth.factors.T, fit.factors.T)[:45, 45:])
matched = fit.active.to_numpy()[:, correlations.argmax(axis=1)]
print(fit)
print(f"Median correlation with the planted factors: {np.median(correlations.max(axis=1)):.3f}")
print(f"Factors with exactly their planted regions: {(matched == planted).all(axis=0).sum()} of 45")
