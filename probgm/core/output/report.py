"""The report on a user's own model."""

from probgm.core.custom import CustomFit
from probgm.core.output.summary import entries
from probgm.errors import counted
from probgm.report.content import Block, Plotter, Report, Table
from probgm.storage.settings import in_words

_INTERVALS = "means, with their standard deviations and 90% intervals."


def describe(fit: CustomFit) -> Report:
    plot, own_plots, own_tables = Plotter(fit), fit.model.plots(fit), fit.model.tables(fit)
    results: list[Block] = [plot(name, _caption(name)) for name in own_plots]
    results += [Table(_caption(name), table, ".3g") for name, table in own_tables.items()]

    # Single numbers share a table, and each larger site has a plot and a table of its own.
    tables = {site: fit.intervals(site) for site in fit.reported}
    single = {site: table for site, table in tables.items() if len(table) == 1}
    posterior: list[Block] = [Table(f"Posterior {_INTERVALS}", entries(fit, single), ".3g")] if single else []
    for site in (site for site in tables if site not in single):
        if "intervals" not in own_plots:
            posterior.append(plot("intervals", f"The posterior of {site}.", site, suffix=site))
        posterior.append(Table(f"{site}: posterior {_INTERVALS}", tables[site], ".3g"))

    course: list[Block] = [plot("trace", "The course of the fit.")] if len(fit.trace) else []
    findings = [repr(fit)]
    if "sample" in fit.data.sizes:
        findings.append(f"The model was fitted to {counted(fit.data.sizes['sample'], 'sample')}.")
    sections = {"Results": results, "Posterior": posterior, "Diagnostics": course}
    return Report(in_words(getattr(fit.model, "program", fit.model)).partition("(")[0], findings, sections)


def _caption(name: str) -> str:
    words = name.replace("_", " ")
    return f"{words[:1].upper()}{words[1:]}."
