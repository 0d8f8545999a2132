"""What any model's file holds of a posterior's draws."""

from collections.abc import Mapping

import numpy as np

from probgm.inference.draws import Draws
from probgm.storage.record import Record, Variable, fields_of

DRAW = ("chain", "draw")


def draws_record(draws: Draws, values: Record) -> Record:
    """`values` are the draws' own, as the model lays them out."""
    stats = {name: Variable(x, DRAW) for name, x in draws.stats.items()}
    return {"values": values, "stats": stats, **fields_of(draws, "approximation", "pareto_k", "corrected")}


def draws_in(record: Record, values: Mapping[str, np.ndarray]) -> Draws:
    return Draws(values, record["approximation"], record["stats"], record["pareto_k"], record["corrected"])
