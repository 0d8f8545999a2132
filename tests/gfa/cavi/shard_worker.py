"""One of the two processes of `test_shards.py`: python shard_worker.py FOLDER PORT INDEX."""

import itertools
import pickle
import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import probgm as pg
from probgm.data import shards, sources
from probgm.gfa.cavi import acceleration as climb
from probgm.gfa.cavi import solve as fitting
from probgm.gfa.cavi import stream

folder, address, index = Path(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}", int(sys.argv[3])
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(
    address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
)
sources.PIECE_CELLS = 1
all_reduce, statistics = shards.all_reduce, stream.StreamedPasses.statistics
sent, by_sweep = [], {}


def counted_reduce(message):
    sent.append(message.nbytes)
    return all_reduce(message)


def counted_statistics(self, *arguments):
    sent.clear()
    result = statistics(self, *arguments)
    by_sweep[self.study.n_samples, len(result.covariance)] = sum(sent)
    return result


def fitted(name, rows=None, **options):
    views = {
        view: np.load(folder / f"{name}-{view}.npy", mmap_mode="r")[:rows] for view in ("view1", "view2")
    }
    fit = pg.GFA(6).fit({view: pg.shard(values) for view, values in views.items()}, sharded=True, **options)
    return fit.elbo, fit.loadings, fit.loading_sd, fit.factors


def stop_after_three_sweeps(*arguments, **options):
    if index == 1 and next(sweeps) == 3:
        raise KeyboardInterrupt
    return sweep(*arguments, **options)


def message_of(values, sharded=True):
    try:
        pg.GFA(6).fit(values, sharded=sharded)
    except pg.InputError as error:
        return str(error)
    return None


shards.all_reduce, stream.StreamedPasses.statistics = counted_reduce, counted_statistics
results = {
    "complete": fitted("complete", device="cpu"),
    "holes": fitted("holes"),
    "groups": fitted("holes", 300, groups=np.repeat(["a", "b", "c"], 100)[150 * index :][:150]),
}
fitted("holes", 300)
results["by_sweep"] = dict(by_sweep)
fitting._PILOT_CELLS, fitting._LEAST_PILOT_ROWS = 0, 101
results["pilot"] = fitted("holes")
own = np.random.default_rng(index).standard_normal((50, 5))
results["columns"] = message_of(own[:, index:])
results["alone"] = message_of(pg.shard(own), sharded=False)
own[7, 2] = np.inf if index else 0
results["infinite"] = message_of(own)
sweep, sweeps, climb.sweep = climb.sweep, itertools.count(), stop_after_three_sweeps
with warnings.catch_warnings(record=True) as caught:
    results["interrupted"] = fitted("holes", 300)[0], str(caught[-1].message)
(folder / f"{index}.pickle").write_bytes(pickle.dumps(results))
