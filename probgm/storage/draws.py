"""What either model's file holds of a posterior's draws."""

from probgm.inference.draws import Draws
from probgm.storage.record import Record


def draws_record(draws: Draws | None) -> Record | None:
    if draws is None:
        return None
    return {
        "values": list(draws.values.items()),
        "stats": list(draws.stats.items()),
        "approximation": draws.approximation,
        "pareto_k": draws.pareto_k,
    }


def draws_in(record: Record | None) -> Draws | None:
    if record is None:
        return None
    return Draws(dict(record["values"]), record["approximation"], dict(record["stats"]), record["pareto_k"])
