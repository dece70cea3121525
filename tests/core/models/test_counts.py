from collections import Counter, defaultdict

import numpy as np
import pytest
from scipy.sparse.csgraph import dijkstra

from vtlib.algorithms.ragged import owners
from vtlib.core.models.predictor.counts import DISCOUNT, STRENGTH, Counts, folds_of
from vtlib.core.models.predictor.shortlist import SHORTLIST, Shortlister, past_of
from vtlib.core.models.predictor.successors import MAX_ROW, Successors
from vtlib.core.traces.trips import Trips
from vtlib.matching.city import simulate_city


@pytest.fixture(scope="module")
def counts(fleet):
    return Counts.fit(Successors.fit(fleet[0]), fleet[0], 3)


def pasts(trips):
    return past_of(trips.node, np.arange(trips.n_slots), trips.step)


def test_rows_hold_every_seen_step_with_its_driving_time(city, fleet, counts):
    history, successors = fleet[0], counts.successors
    later = np.flatnonzero(history.step > 0)
    entry = successors.entry(history.node[later - 1], history.node[later])
    np.testing.assert_array_equal(successors.node[entry], history.node[later])
    slots = dijkstra(city.matrix(city.time_s)) / history.interval_s
    origin = owners(successors.offsets)
    np.testing.assert_allclose(successors.drive, slots[origin, successors.node], rtol=1e-3)
    assert (successors.entry(*np.nonzero(slots < 1.49)) >= 0).all()


def test_a_row_that_overflows_keeps_its_commonest_steps():
    roads = simulate_city(blocks=20, seed=0)
    last = roads.n_nodes - 1
    trips = Trips.from_nodes(roads, [[0, j] for j in range(last + 1)] + [[0, last]])
    counts = Counts.fit(Successors.fit(trips), trips, 2)
    rows = counts.rows(pasts(trips[-1]), np.zeros(2, np.int64))
    assert len(rows.entry) == MAX_ROW < roads.n_nodes
    assert rows.seen[-1, 0] == 2 and rows.total[1, 0] == MAX_ROW + 1


@pytest.mark.parametrize("view", [0, 1, 4])
def test_rows_equal_counting_by_hand_without_the_fold(fleet, counts, view):
    history, targets = fleet
    after = defaultdict(Counter)
    for trip in history[folds_of(history) != view]:
        nodes = trip.node.tolist()
        for t in range(len(nodes)):
            for order in range(1, min(t, 3) + 1):
                after[tuple(nodes[t - order : t])][nodes[t]] += 1
    past = np.r_[pasts(targets), pasts(history[::10])]
    rows = counts.rows(past, np.full(len(past), view))
    for slot, before in enumerate(past.tolist()):
        row = slice(*rows.offsets[slot : slot + 2])
        if before[0] < 0:
            assert row.start == row.stop
            continue
        p = rows.probability[row, 0]
        for order in (1, 2, 3):
            seen = after[tuple(before[:order][::-1])]
            n = np.array([seen[j] for j in counts.successors.node[rows.entry[row]]])
            spare = STRENGTH + DISCOUNT * len(seen)
            p = ((n - DISCOUNT).clip(0) + spare * p) / (seen.total() + STRENGTH)
            assert np.allclose(rows.probability[row, order], p, rtol=1e-4)
        assert p.sum() == pytest.approx(1, abs=1e-5)


def test_a_vehicle_lies_in_one_fold(fleet):
    history = fleet[0]
    assert len(set(zip(history.vehicle, folds_of(history), strict=True))) == history.n_vehicles


def test_the_shortlist_is_the_top_of_a_full_sort(fleet):
    history, targets = fleet
    slow = Trips.from_nodes(history.roads, [trip.node for trip in history], interval_s=60)
    describe = Shortlister(Counts.fit(Successors.fit(slow), slow, 2))
    slots, rows, _ = describe(pasts(targets), targets.step, np.zeros(targets.n_slots, np.int64))
    assert slots.base[:, -1].max() > 0
    for slot in np.flatnonzero(targets.step > 0):
        p = rows.probability[rows.offsets[slot] : rows.offsets[slot + 1], -1]
        p = np.r_[np.sort(p)[::-1], np.zeros(SHORTLIST)]
        expected = np.r_[p[:SHORTLIST], p[SHORTLIST:].sum()]
        np.testing.assert_allclose(slots.base[slot], expected, rtol=1e-4)
