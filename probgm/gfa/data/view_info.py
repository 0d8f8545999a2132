"""What a prior on the loadings is told about each view."""

from probgm.gfa.data.study import Study
from probgm.priors.base import ViewInfo


def view_infos(study: Study, n_factors: int) -> list[ViewInfo]:
    return [
        ViewInfo(
            name, len(c.fitted), n_factors, float(study.variances[name].mean()), features=c.columns[c.fitted]
        )
        for name, c in study.codings.items()
    ]
