"""One of the two processes of `test_shards.py`: python shard_worker.py FOLDER PORT INDEX."""

import pickle
import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import probgm as pg
from probgm.data import shards, sources
from probgm.ggm.data import prepare
from probgm.ggm.em.rows import Rows
from probgm.ggm.selection import candidates

folder, address, index = Path(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
jax.distributed.initialize(
    address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
warnings.simplefilter("ignore", pg.FitWarning)
sources.PIECE_CELLS, prepare.PILOT_ROWS = 1, 300
all_reduce, expect = shards.all_reduce, Rows.expect
sent, by_sweep = [], {}


def counted_reduce(message):
    sent.append(message.nbytes)
    return all_reduce(message)


def counted_expect(self, mixture):
    sent.clear()
    result = expect(self, mixture)
    if self.streamed:
        by_sweep[len(self), len(mixture)] = sum(sent)
    return result


def fitted(name, rows=None, **options):
    own = pg.shard(np.load(folder / f"{name}.npy", mmap_mode="r")[:rows])
    fit = pg.MixtureGGM(3).fit(own, sharded=True, **options)
    wanted = ("objective", "precisions", "responsibilities", "classes", "notes", "converged", "n_groups")
    return {name: getattr(fit, name) for name in wanted}


def message_of(values):
    try:
        pg.MixtureGGM(3).fit(values, sharded=True)
    except pg.InputError as error:
        return str(error)
    return None


def press_ctrl_c(*_):
    raise KeyboardInterrupt


shards.all_reduce, Rows.expect = counted_reduce, counted_expect
labels = np.array_split(np.load(folder / "labels.npy"), 2)[index]
results = {
    "small": fitted("complete", 300),
    "awkward": fitted("awkward"),
    "labels": fitted("complete", labels=labels),
    "by_sweep": dict(by_sweep),
}
if index:
    candidates.CandidateScorer.retune = press_ctrl_c
results["interrupted"] = fitted("complete", 300)
own = np.random.default_rng(index).standard_normal((50, 5))
results["columns"] = message_of(own[:, index:])
own[7, 2] = np.inf if index else 0
results["infinite"] = message_of(own)
(folder / f"{index}.pickle").write_bytes(pickle.dumps(results))
