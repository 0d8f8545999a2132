"""The example of Ren, Zhang, Zhang and Ma (2022): subgroups and their networks, by penalised fusion.

    python models/subgroup_networks.py [FOLDER] [--figure networks.png]

FOLDER holds the example data of the R package HeteroGGM as `x.csv` and `labels.csv`. Without it, data of
the same size is simulated.
"""

import argparse
from pathlib import Path

import pandas as pd

import probgm as pg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--figure", type=Path, help="where to save the networks side by side")
    given = parser.parse_args()
    if given.folder is None:
        simulated = pg.simulate_mixture((200, 200, 200), 20, shift=1.5, seed=0)
        x, truth = 2.5 * simulated.data, simulated.labels  # the published grid suits this scale
    else:
        x = pd.read_csv(given.folder / "x.csv", index_col=0)
        truth = pd.read_csv(given.folder / "labels.csv", index_col=0).iloc[:, 0]

    # Six components, MCP, the published grid searched one lambda at a time, a refit, and the best BIC.
    fit = pg.MixtureGGM.published(max_groups=6).fit(x)
    print(fit.summary(), pd.crosstab(truth.rename("true"), fit.labels), sep="\n\n")
    print("\nEdges that subgroups share", fit.overlap, sep="\n")
    print(f"\nNeighbours of {x.columns[5]} in the first subgroup", fit.neighbors(x.columns[5], 0), sep="\n")
    if given.figure is not None:
        fit.plot.networks().flat[0].figure.savefig(given.figure)

    print("\nWith default settings", pg.MixtureGGM().fit(x).summary(), sep="\n")


if __name__ == "__main__":
    main()
