import numpy as np
import pytest

from tlflow.data import SettingError, order
from tlflow.data.holdout import Holdout

CLASSES = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [900, 90, 9, 1]))


def test_a_holdout_takes_its_share_of_each_class_however_rows_are_chunked(monkeypatch):
    whole = Holdout(0.2, 0).held(CLASSES)
    monkeypatch.setattr(order, "_RANKED_AT_ONCE", 143)
    assert (Holdout(0.2, 0).held(CLASSES) == whole).all()
    assert np.bincount(CLASSES[whole], minlength=4).tolist() == [180, 18, 2, 0]


def test_a_holdout_that_would_be_empty_is_refused():
    with pytest.raises(SettingError, match="holds out no rows"):
        Holdout(0.5, 0).held(np.array([0, 1]))


def test_folds_are_even_in_size_and_in_each_class_and_follow_the_seed():
    folds, others = (Holdout(0, seed, out_of_fold=7).training_folds(CLASSES) for seed in (0, 1))
    for chosen in (folds, *(folds[label == CLASSES] for label in range(4))):
        assert np.ptp(np.bincount(chosen, minlength=7)) <= 1
    assert (folds != others).mean() > 0.7


def test_groups_stay_whole_and_still_share_out_a_rare_class():
    groups = np.random.default_rng(1).permutation(np.arange(1000) // 5)
    holdout = Holdout(0.2, 0, "patient", out_of_fold=4)
    held, folds = holdout.held(CLASSES, groups), holdout.training_folds(CLASSES, groups)
    assert held.sum() == 200 and not set(groups[held]) & set(groups[~held])
    assert len(set(zip(groups[~held], folds))) == 160
    assert np.bincount(folds).tolist() == [200] * 4
    assert set(folds[CLASSES[~held] == 2]) == {0, 1, 2, 3}
