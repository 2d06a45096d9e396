import numpy as np
import pytest

from tlflow.data import row_order
from tlflow.data.holdout import Holdout

SIZES = [1, 2, 3, 103, 4096, 4097, 70_001]


@pytest.mark.parametrize("rows", SIZES)
def test_each_epoch_holds_every_row_once(rows):
    epochs = row_order(rows, 7, 0, 3 * rows).reshape(3, rows)
    assert (np.sort(epochs) == np.arange(rows)).all()


@pytest.mark.parametrize("rows", SIZES)
def test_any_span_is_a_part_of_the_same_order(rows):
    whole = row_order(rows, 1, 0, 4 * rows)
    for start, stop in np.sort(np.random.default_rng(rows).integers(4 * rows + 1, size=(10, 2))).tolist():
        assert (row_order(rows, 1, start, stop) == whole[start:stop]).all()


@pytest.mark.parametrize("rows", [1000, 50_000])
def test_orders_are_unrelated_across_epochs_seeds_and_neighbours(rows):
    first, second = row_order(rows, 0, 0, 2 * rows).reshape(2, rows)
    others = [np.arange(rows), second, np.roll(first, 1), row_order(rows, 1, 0, rows), row_order(rows, 2**32, 0, rows)]
    assert all(abs(np.corrcoef(first, other)[0, 1]) < 4 / rows**0.5 for other in others)


def test_every_order_of_a_few_rows_is_equally_likely():
    _, counts = np.unique(row_order(4, 0, 0, 4 * 24_000).reshape(-1, 4), axis=0, return_counts=True)
    assert len(counts) == 24 and abs(counts - 1000).max() < 130


def test_without_shuffling_rows_come_in_order():
    assert row_order(3, 5, 2, 8, shuffle=False).tolist() == [2, 0, 1, 2, 0, 1]


def test_the_largest_data_set_needs_no_memory_for_its_order():
    rows = 2**31 - 1
    order = row_order(rows, 0, 5 * rows - 500, 5 * rows + 500)
    assert len(set(order[:500].tolist())) == 500 and order.min() >= 0 and order.max() > rows // 2


def test_orders_and_splits_never_change_because_stored_runs_depend_on_them():
    assert row_order(10, 0, 5, 15).tolist() == [2, 4, 8, 1, 5, 3, 0, 7, 1, 4]
    assert row_order(10_000, 3, 9_998, 10_002).tolist() == [4537, 5618, 5910, 3203]
    held = Holdout(0.2, 0).held(np.arange(20) % 2)
    assert np.flatnonzero(held).tolist() == [0, 1, 14, 15]
