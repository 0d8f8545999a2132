"""What a user must be told about a factor fit."""

from probgm.gfa.fitting import AUTOMATIC_LIMIT
from probgm.gfa.result import FactorFit


def notes_on(fit: FactorFit) -> tuple[str, ...]:
    notes = list(fit.study.notes)
    if not fit.converged:
        notes.append(f"The fit did not converge. {fit.run.method.remedy}")
    if fit.n_factors == fit.max_factors and (fit.model.max_factors or fit.max_factors == AUTOMATIC_LIMIT):
        notes.append(
            f"All {fit.max_factors} factors allowed are in use, and there may be more. Raise max_factors."
        )
    return tuple(notes)
