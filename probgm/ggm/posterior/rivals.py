"""The best partition in a search's path that is not the selected one."""

from typing import NamedTuple

import pandas as pd

from probgm.errors import Message, Remedy, counted

_DECISIVE = 6.0  # of the criterion: odds of 20 to 1
_PER_VARIABLE = 0.25  # and this is added, as the networks' local optima blur it
_REPEATS = 5  # or, if that is more, how much this many of the winning partition's own fits differ
_SAME = 0.8  # the adjusted Rand index above which two partitions tell the same story


class Rival(NamedTuple):
    margin: float
    close: bool
    message: str


def nearest_rival(path: pd.DataFrame, p: int) -> Rival | None:
    """`path` is `MixtureFit.path`. An old file's lacks `agreement`, and then only sizes are compared."""
    [selected] = path[path["selected"]].to_dict("records")
    # Only the winner's lambdas are tuned, which would flatter it.
    path = path[(path["samples"] == selected["samples"]) & ~path["origin"].str.startswith("tune")]
    differs = path["groups"] != selected["groups"]
    if "agreement" in path:
        differs |= path["agreement"] < _SAME
    if differs.all() or not differs.any():
        return None
    scores = path["partition_criterion"]
    best, own = path.loc[scores[differs].idxmin()], scores[~differs].nsmallest(_REPEATS)
    margin, blur = float(best["partition_criterion"] - own.min()), float(own.median() - own.min())
    alike = (
        f", and agrees at an adjusted Rand index of {best['agreement']:.2f}" if "agreement" in path else ""
    )
    message = (
        f"The best other partition that was tried has {counted(best['groups'], 'subgroup')}{alike}. "
        f"Its criterion is worse by {margin:.1f}."
    )
    if margin >= _DECISIVE + max(_PER_VARIABLE * p, blur):
        return Rival(margin, False, message)
    remedy = Remedy("Fit again with {restarts}, and trust what recurs.", restarts=5)
    return Rival(margin, True, Message(f"The data hardly decide between partitions. {message}", remedy))
