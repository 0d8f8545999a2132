"""What a prior on the loadings is told about each view."""

from probgm.gfa.data.study import Study
from probgm.priors.base import ViewInfo
from probgm.priors.factors import SampleInfo


def view_infos(study: Study, n_factors: int) -> list[ViewInfo]:
    return [
        ViewInfo(
            name, len(c.fitted), n_factors, float(study.variances[name].mean()), features=c.columns[c.fitted]
        )
        for name, c in study.codings.items()
    ]


def sample_info(study: Study, n_factors: int) -> SampleInfo:
    names, timeline = study.samples.names, study.timeline
    return SampleInfo(
        len(names), n_factors, names, *(() if timeline is None else (timeline.points, timeline.series))
    )
