"""`probgm predict`: what it does for any kind of fit."""

from pathlib import Path

from probgm import registry
from probgm.cli.inputs import Inputs
from probgm.cli.options import Logarithm, Output, Reading
from probgm.cli.run import FIT, given, running
from probgm.errors import InputError, Remedy, counted
from probgm.storage import load_with_extra


def run_predict(
    reading: Reading, output: Output, *, saved: Path, files: tuple[str, ...], **side: str | None
) -> None:
    saved = saved / FIT if saved.is_dir() else saved
    fit, extra = load_with_extra(saved)
    logarithm = Logarithm(**extra.get("logarithm", {}))
    if fit.kind not in registry.COMMANDS:
        raise InputError(f"The model of {saved} has no command.", "Open it with pg.load, and predict there.")
    own = [option.name for option in registry.output(fit.kind, "command").SIDE_INFORMATION]
    if unused := [name for name in given(side) if name not in own]:
        remedies = (Remedy(f"Leave {{{name}}} out.", **{name: ...}) for name in unused)
        raise InputError(f"The model of {saved} takes no {' or '.join(unused)}.", *remedies)
    actions, inputs = registry.output(fit.kind, "actions"), Inputs(files, side.values(), reading)
    with running("predict", output, actions.PREDICTED, [saved, *inputs.paths]) as run:
        tables = actions.predict(run, fit, inputs, logarithm, **{name: side[name] for name in own})
        run.write_tables(tables)
        samples = counted(len(next(iter(tables.values()))), "sample")
        run.lines.append(f"{samples}: {', '.join(f'{name}.csv' for name in tables)}")
        if logarithm.log or logarithm.log_view:
            run.lines.append("Logarithms were taken as for the fit, and the results are on that scale.")
