import numpy as np
import pytest

import cubejit as cj


@cj.kernel
def transpose(x, out, padding: cj.Const[int]):
    tile = cj.shared((32, 32 + padding), x.dtype)
    row, column = cj.UNIT_POS_Y, cj.UNIT_POS_X
    tile[row, column] = x[row, column]
    cj.sync_cube()
    out[row, column] = tile[column, row]


def test_padding_removes_the_bank_conflicts_of_a_transpose(sim, capsys):
    x, out = sim.zeros((32, 32), cj.f32), sim.zeros((32, 32), cj.f32)
    with sim.profile():
        transpose[1, (32, 32)](x, out, 0)
    heading, _, source = capsys.readouterr().out.splitlines()
    assert heading == "Bank conflicts: 1024 passes where 32 would do"
    assert source.strip() == "out[row, column] = tile[column, row]"

    with sim.profile():
        transpose[1, (32, 32)](x, out, 1)
    assert capsys.readouterr().out == "No bank conflicts and no wasted sectors.\n"


@pytest.mark.parametrize(
    ("dtype", "stride", "passes", "needed"),
    [
        (cj.f32, 0, 1, 1),
        (cj.f32, 2, 2, 1),
        (cj.f32, 3, 1, 1),
        (cj.u8, 1, 1, 1),
        (cj.f64, 1, 2, 2),
        (cj.f64, 2, 4, 2),
    ],
)
def test_passes_over_the_banks(sim, dtype, stride, passes, needed):
    @cj.kernel
    def strided():
        cj.shared(128, dtype)[cj.UNIT_POS * stride] = 1

    with sim.profile() as traffic:
        strided[1, 32]()
    assert [(cost.used, cost.needed) for cost in traffic.shared.values()] == [(passes, needed)]


@pytest.mark.parametrize(
    ("view", "sectors"), [(np.s_[:], 4), (np.s_[1:], 5), (np.s_[::2], 8), (np.s_[::8], 32)]
)
def test_sectors(sim, view, sectors):
    @cj.kernel
    def fill(x):
        x[cj.UNIT_POS] = 1

    with sim.profile() as traffic:
        fill[1, 32](sim.array(np.zeros(256, np.float32))[view])
    assert [(cost.used, cost.needed) for cost in traffic.sectors.values()] == [(sectors, 4)]
