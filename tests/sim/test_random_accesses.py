"""Random accesses and barriers, against a comparison of every pair of accesses."""

import itertools

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.sim import launch

STEPS, CUBES, UNITS, CELLS = 6, 3, 70, 2
READ, WRITE, ATOMIC = 1, 2, 3
SYNC_PLANE, SYNC_CUBE = 1, 2


@cj.kernel
def follow(actions, cells, syncs, memory, out, in_shared: cj.Const[bool]):
    if in_shared:
        memory = cj.shared(CELLS, cj.i32)
        if cj.UNIT_POS < CELLS:
            memory[cj.UNIT_POS] = 0
        cj.sync_cube()
    i = cj.ABSOLUTE_POS
    for step in range(STEPS):
        action, cell = actions[step, i], cells[step, i]
        if action == READ:
            out[i] = memory[cell]
        elif action == WRITE:
            memory[cell] = 1000 * (i * STEPS + step + 1)
        elif action == ATOMIC:
            cj.atomic.add(memory, cell, 1)
        if syncs[step, cj.CUBE_POS] == SYNC_PLANE:
            cj.sync_plane()
        elif syncs[step, cj.CUBE_POS] == SYNC_CUBE:
            cj.sync_cube()


def has_race(actions, cells, syncs, in_shared):
    for first, second in itertools.combinations(map(tuple, np.argwhere(actions)), 2):
        (cube, unit), (other_cube, other_unit) = divmod(first[1], UNITS), divmod(second[1], UNITS)
        if cells[first] != cells[second] or actions[first] == actions[second] != WRITE:
            continue
        between = syncs[first[0] : second[0], cube]
        ordered = unit == other_unit or SYNC_CUBE in between
        ordered |= SYNC_PLANE in between and unit // 32 == other_unit // 32
        if not (ordered if cube == other_cube else in_shared):
            return True
    return False


@pytest.mark.parametrize("batch_units", [UNITS, 8192, 1 << 30], ids=["many batches", "one", "64-bit stamps"])
@pytest.mark.parametrize("in_shared", [False, True])
def test_a_race_is_reported_exactly_when_there_is_one(in_shared, batch_units, monkeypatch):
    monkeypatch.setattr(launch, "_BATCH_UNITS", batch_units)
    monkeypatch.setattr(launch, "_BATCH_BYTES", 1 << 60)
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(150):
        actions = np.zeros((STEPS, CUBES * UNITS), np.int32)
        units = rng.integers(0, rng.choice([32, UNITS, CUBES * UNITS]), 4)
        actions[rng.integers(0, STEPS, 8), rng.choice(units, 8)] = rng.choice([READ] * 5 + [WRITE, ATOMIC], 8)
        plan = actions, rng.integers(0, CELLS, actions.shape), rng.integers(0, 3, (STEPS, CUBES))
        try:
            follow[CUBES, UNITS](*plan, np.zeros(CELLS, np.int32), np.zeros(CUBES * UNITS), in_shared)
            verdicts.append(False)
        except cj.RaceError:
            verdicts.append(True)
        assert verdicts[-1] == has_race(*plan, in_shared)
    assert 30 < sum(verdicts) < 120
