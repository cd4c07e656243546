"""Random accesses, flags and partial plane barriers, against the set of accesses that each unit knows of."""

import numpy as np
import pytest

import cubejit as cj
from cubejit.backends.sim import launch, ordering, witnesses

STEPS, CUBES, UNITS = 10, 2, 40
ACTIONS = READ, WRITE, ATOMIC, RELEASE, ACQUIRE, SYNC_PLANE = range(1, 7)


@cj.kernel
def follow(actions, cell, flag, out):
    i = cj.ABSOLUTE_POS
    for step in range(STEPS):
        action = actions[step, i]
        if action == READ:
            out[i] = cell[0]
        elif action == WRITE:
            cell[0] = 1000 * (i * STEPS + step + 1)
        elif action == ATOMIC:
            cj.atomic.add(cell, 0, 1)
        elif action == RELEASE:
            cj.atomic.add(flag, 0, 1, order="release")
        elif action == ACQUIRE:
            cj.atomic.load(flag, 0, order="acquire")
        elif action == SYNC_PLANE:
            cj.sync_plane()


def has_race(actions, batches):
    known, flag, accesses = [set() for _ in range(CUBES * UNITS)], set(), []
    turns = ((units, step, action) for units in batches for step in range(STEPS) for action in ACTIONS)
    for units, step, action in turns:
        here = [unit for unit in units if actions[step, unit] == action]
        for unit in here:
            if action == RELEASE:
                flag |= known[unit]
            elif action == ACQUIRE:
                known[unit] |= flag
            elif action == SYNC_PLANE:
                mates = [
                    k for k in here if (k // UNITS, k % UNITS // 32) == (unit // UNITS, unit % UNITS // 32)
                ]
                known[unit].update(*(known[k] for k in mates))
            else:
                rivals = {k for k, other in enumerate(accesses) if other != action or action == WRITE}
                if rivals - known[unit]:
                    return True
                known[unit].add(len(accesses))
                accesses.append(action)
    return False


def random_actions(rng):
    """Some units use the cell and hand it to one that writes it, twice over. Then one action is changed."""
    actions = np.zeros((STEPS, CUBES * UNITS), np.int32)
    units = rng.choice(rng.choice([32, UNITS, CUBES * UNITS]), 6, replace=False)
    give, take = (SYNC_PLANE, SYNC_PLANE) if units.max() < 32 and rng.random() < 0.5 else (RELEASE, ACQUIRE)
    for first in (0, 5):
        actions[first, units] = rng.choice([READ, ATOMIC])
        actions[first + 1, units] = give
        actions[first + 1 + (take == ACQUIRE), units[0]] = take
        actions[first + 3, units[0]] = WRITE
        actions[first + 4, units] = take
        actions[first + 4, units[0]] = give
    actions[rng.integers(STEPS), rng.choice(units)] = rng.choice([0, 0, 0, 0, *ACTIONS])
    return actions


@pytest.mark.parametrize("small", [False, True], ids=["large logs", "small logs"])
@pytest.mark.parametrize("batch_cubes", [1, CUBES])
def test_a_race_is_reported_exactly_when_there_is_one(batch_cubes, small, monkeypatch):
    monkeypatch.setattr(launch, "_BATCH_UNITS", batch_cubes * UNITS)
    if small:
        monkeypatch.setattr(witnesses, "_CHUNK", 2)
        monkeypatch.setattr(ordering, "_MANY", 1)
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(40):
        actions = random_actions(rng)
        try:
            follow[CUBES, UNITS](actions, *np.zeros((2, 1), np.int32), np.zeros(CUBES * UNITS))
            verdicts.append(False)
        except cj.RaceError:
            verdicts.append(True)
        assert verdicts[-1] == has_race(actions, np.arange(CUBES * UNITS).reshape(-1, batch_cubes * UNITS))
    assert 8 < sum(verdicts) < 32
