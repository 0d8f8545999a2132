"""Every public call and attribute has a numpydoc docstring, and its examples run."""

import doctest
import inspect
import re
from dataclasses import fields, is_dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytest

import probgm as pg
from probgm import estimators, registry
from probgm.gfa.posterior.canonical import Canonical
from probgm.gfa.simulate import SimulatedFactors
from probgm.ggm.posterior.stability import Stability
from probgm.ggm.simulate import SimulatedMixture

RETURNED = [Canonical, SimulatedFactors, SimulatedMixture, Stability]
PUBLIC = {
    **{name: getattr(pg, name) for name in pg.__all__},
    **{kind.__name__: kind for kind in RETURNED},
    **{kind.__name__: kind for kind in (estimators.GroupFactorAnalysis, estimators.GraphicalMixture)},
    **{f"{kind}.plot": registry.output(kind, "plots").Plots for kind in registry.OUTPUTS},
}


def ours(cls):
    return [each for each in cls.__mro__ if each.__module__.startswith("probgm")]


def members(cls):
    names = {name for each in ours(cls) for name in vars(each) if not name.startswith("_")}
    return {name: inspect.getattr_static(cls, name) for name in sorted(names)}


def entries(doc, *sections):
    """The names that are described under these headings."""
    bodies = re.findall(rf"^(?:{'|'.join(sections)})\n-+\n(.*?)(?=^\w[\w ]*\n-{{3}}|\Z)", doc, re.M | re.S)
    heads = [line.partition(" :")[0] for body in bodies for line in body.splitlines() if line[:1].strip()]
    return {name.strip("* ") for head in heads for name in head.split(",")}


def faults_of_call(function):
    doc, signature = inspect.getdoc(function) or "", inspect.signature(function)
    lacking = set(signature.parameters) - {"self", "cls"} - entries(doc, "Parameters")
    returns = signature.return_annotation in (None, "None") or "\nReturns\n-------\n" in doc
    return [*sorted(lacking), *["summary"] * (not doc), *["Returns"] * (not returns)]


def faults_of_class(cls):
    docs = [inspect.cleandoc(each.__doc__ or "") for each in ours(cls)]
    described = set().union(*(entries(doc, "Parameters", "Attributes") for doc in docs))
    faults = [f.name for f in fields(cls) if f.name not in described] if is_dataclass(cls) else []
    for name, member in members(cls).items():
        if inspect.isfunction(member) or isinstance(member, classmethod):
            faults += [f"{name}: {fault}" for fault in faults_of_call(getattr(cls, name))]
        elif name not in described:
            # A property's docstring begins with its type. A plain value may stand for such a property.
            above = [vars(each).get(name) for each in ours(cls)]
            texts = [x.__doc__ or "" for x in above if isinstance(x, property | cached_property)]
            faults += [name] * (not any(re.match(r"[^\n]+: ", text) for text in texts))
    return faults


@pytest.mark.parametrize("name", PUBLIC)
def test_it_says_what_it_takes_and_returns(name):
    public = PUBLIC[name]
    assert public.__doc__
    assert not (faults_of_class(public) if isinstance(public, type) else faults_of_call(public))


def test_a_thin_docstring_would_fail():
    def call(data, prob) -> float:
        """A summary.

        Parameters
        ----------
        data : table
            It has a `prob`.
        """

    assert faults_of_call(call) == ["prob", "Returns"]


def examples():
    owners = dict.fromkeys(
        x for each in PUBLIC.values() for x in (ours(each) if isinstance(each, type) else [each])
    )
    return [test for owner in owners for test in doctest.DocTestFinder().find(owner) if test.examples]


@pytest.mark.parametrize("example", examples(), ids=lambda test: test.name)
def test_its_example_runs(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs = {"pg": pg, "np": np, "pd": pd, "__name__": "example"}
    assert (
        not doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
        .run(example)
        .failed
    )
