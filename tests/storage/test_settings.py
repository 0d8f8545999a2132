"""probgm's own settings are built again, and a user's own become stand-ins."""

import json
import pickle
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import probgm as pg
from probgm.parts import Part
from probgm.storage.settings import check_names, describe, rebuild


@dataclass(frozen=True)
class Gentle(pg.MCP):
    power: float = 1.0

    def slope(self, t, strength):
        return t**self.power


@dataclass(frozen=True)
class Masked(pg.ScaleMixture):
    mask: np.ndarray

    def precision(self, view):
        return self.mask


def test_a_stand_in_is_of_the_base_class_and_refuses_only_what_the_user_wrote():
    model = rebuild(describe(pg.MixtureGGM(penalty=Gentle(4.0, 2.0))))
    for penalty in (
        model.penalty,
        pickle.loads(pickle.dumps(model)).penalty,
        rebuild(describe(model)).penalty,
    ):
        assert (repr(penalty), penalty.power) == ("Gentle(gamma=4.0, power=2.0)", 2.0)
        assert penalty(np.array(9.0), 1.0) == pg.MCP(4.0)(np.array(9.0), 1.0)
        with pytest.raises(pg.InputError, match=r"Gentle.*pg.load\(path, penalty=\.\.\.\)"):
            penalty.slope(1.0, 1.0)


def test_parts_in_a_dict_are_given_back_by_key():
    record, own = describe({"a": pg.SCAD(), "b": Gentle(), "c": "text"}), Gentle()
    assert rebuild(record, {"b": own}, "penalties=...") == {"a": pg.SCAD(), "b": own, "c": "text"}
    with pytest.raises(pg.InputError, match=r"penalties=\{'b': \.\.\.\}"):
        rebuild(record, None, "penalties=...")["b"].slope(1.0, 1.0)
    with pytest.raises(pg.InputError, match="penalties must be a dict"):
        rebuild(record, own, "penalties=...")


def test_the_wrong_part_is_noticed():
    record = describe(pg.MixtureGGM(penalty=Gentle()))
    with pytest.raises(pg.InputError, match="penalty must be your own Gentle"):
        rebuild(record, own={"penalty": Gentle})
    with pytest.warns(pg.FitWarning, match=r"power=1.0.*power=3.0"):
        rebuild(record, own={"penalty": Gentle(power=3.0)})
    with pytest.raises(pg.InputError, match="no setting 'penality'"):
        check_names({"model": record}, {"penality": Gentle()})


def test_arrays_inside_a_users_objects_are_not_saved():
    secret = np.array([1234.5])
    for setting in (pg.GFA(prior=Masked(secret)), pg.SVI(guide=partial(print, secret))):
        assert "1234" not in json.dumps(describe(setting))


def test_a_setting_that_an_older_file_lacks_takes_its_default():
    assert rebuild({"class": "NUTS", "arguments": {"draws": 7}}) == pg.NUTS(draws=7)


@pytest.mark.parametrize(
    "record",
    [
        {"class": "NUTS", "arguments": {"later": 1}},
        {"class": "InputError", "arguments": {}},
        {"class": "infer", "arguments": {}},
        {"class": "Gentle", "arguments": {}},
    ],
)
def test_only_probgms_own_settings_are_built(record):
    with pytest.raises(pg.InputError, match="Upgrade probgm"):
        rebuild(record)


def test_a_stand_in_makes_the_offers_that_the_users_part_made():
    class Offering(Part):
        __module__ = "probgm.imagined"
        rests_on = {"fast": ("declare",)}  # noqa: RUF012

        def declare(self): ...

        def fast(self):
            return None

        @property
        def name(self):
            return "plain"

    class Fast(Offering):
        __module__ = "probgm.imagined"

        def fast(self):
            return "updates"

    class Redeclared(Fast):
        def declare(self): ...

    class Renamed(Fast):
        name = property(lambda self: "mine")

    first, second = (rebuild(describe(cls())) for cls in (Redeclared, Renamed))
    assert (first.fast(), first.name, second.fast(), second.name) == (None, "plain", "updates", "mine")
