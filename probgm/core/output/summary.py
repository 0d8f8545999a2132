"""A custom fit at a glance: as text, and as tables to write out."""

import pandas as pd

from probgm.core.custom import CustomFit


def tables(fit: CustomFit) -> dict[str, pd.DataFrame]:
    own = fit.model.tables(fit)
    return own | {site: fit.intervals(site) for site in fit.reported if site not in own}


def lines(fit: CustomFit) -> list[str]:
    return [glance(fit)[1].to_string(max_rows=60, float_format="{:.3g}".format)]


def glance(fit: CustomFit) -> tuple[str, pd.DataFrame]:
    return "Posterior means and 90% intervals:", entries(fit, {s: fit.intervals(s) for s in fit.reported})


def entries(fit: CustomFit, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Several sites' intervals in one table, with rows such as `slopes[age]`."""
    return pd.concat(
        table.set_axis([f"{site}[{name}]" for name in entry_names(table.index)])
        if fit.sites.dims.get(site)
        else table
        for site, table in tables.items()
    )


def entry_names(index: pd.Index) -> list[str]:
    return [", ".join(map(str, entry)) if index.nlevels > 1 else str(entry) for entry in index]
