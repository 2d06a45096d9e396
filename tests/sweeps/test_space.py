import pytest

from tlflow import TlflowError
from tlflow.sweeps.space import Range, Space, as_settings


def test_commas_part_choices_only_outside_brackets_and_quotes():
    space = Space(["a=[1,2],[3]", "b='x,y', it's", "c=[1,2]", "d=file(1).csv", "e=log(1e-4, 1e-2)", "f=int(1,4)"])
    assert space.fixed == ["c=[1,2]", "d=file(1).csv"]
    ranges = {"e": Range(1e-4, 1e-2, True, False), "f": Range(1, 4, False, True)}
    assert space.varied == {"a": ["[1,2]", "[3]"], "b": ["'x,y'", "it's"], **ranges}


def test_a_grid_has_each_combination_once():
    space = Space(["a=1,2", "b=x,1e-3,true"])
    whole = [*map(as_settings, space.grid(6, 0))]
    assert whole == [{"a": a, "b": b} for a in (1, 2) for b in ("x", 0.001, True)]
    few = [*map(as_settings, space.grid(4, 0))]
    assert len({str(point) for point in few}) == 4 and all(point in whole for point in few)


def test_samples_are_rounded_finely_enough_for_their_range():
    assert Range(1e-6, 1, True, False).rounded(1.23456e-5) == 1.23e-5
    assert Range(0.99, 0.9999, False, False).rounded(0.99876543) == 0.99877
    assert Range(0.12345, 1, False, False).rounded(0.12346) == 0.12345


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("a=1", "nothing to sweep"),
        ("a=lg(1,2)", "did you mean `log`"),
        ("a=log(0,1)", "above 0"),
        ("a=uniform(2,1)", "lower number"),
        ("a=uniform(nan,1)", "lower number"),
        ("a=int(1,2,3)", "two numbers"),
        ("a=int(0.5,2)", "whole numbers"),
        ("a=1,", "empty entry"),
        ("a=1,1", "twice"),
        ("output=a,b", "same in all trials"),
    ],
)
def test_a_wrong_list_or_range_is_refused(argument, message):
    with pytest.raises(TlflowError, match=message):
        Space([argument])
