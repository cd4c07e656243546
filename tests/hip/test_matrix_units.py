"""Fragments on WMMA and MFMA: their values on the simulators, and their instructions in the code objects."""

import amd
import numpy as np
import pytest
from products import operand

import cubejit as cj

FLOATS = [(cj.f16, cj.f16, cj.f32), (cj.bf16, cj.bf16, cj.bf16)]
BYTES = [(a, b, cj.i32) for a in (cj.i8, cj.u8) for b in (cj.i8, cj.u8)]
SMALL_FLOATS = [(a, b, cj.f32) for a in (cj.e4m3, cj.e5m2) for b in (cj.e4m3, cj.e5m2)]
DOUBLES = (cj.f64,) * 3
NATIVE = {
    "gfx1100": [*FLOATS, *BYTES],
    "gfx1201": [*FLOATS, *BYTES, *SMALL_FLOATS],
    "gfx90a": [*FLOATS, BYTES[0], DOUBLES],
    "gfx942": [*FLOATS, BYTES[0], DOUBLES, (cj.tf32, cj.tf32, cj.f32)],
}


@pytest.fixture(params=amd.ARCHITECTURES)
def simulator(request):
    with cj.device(f"sim:{request.param}") as device:
        yield device


@cj.kernel(checked=False)
def multiply(arrays, shape: cj.Const[tuple], types: cj.Const[tuple]):
    fragments = [cj.mma.fragment(role, shape, t) for role, t in zip(("a", "b", "acc"), types, strict=True)]
    for fragment, array in zip(fragments, arrays, strict=True):
        fragment.load(array)
    cj.mma.execute(*fragments)
    fragments[-1].store(arrays[-1])


def check_product(shape, types, orders="CFC"):
    m, n, k = shape
    sizes = zip([(m, k), (k, n), (m, n)], types, orders, strict=True)
    a, b, out = (operand(size, t.dtype, order, seed) for seed, (size, t, order) in enumerate(sizes))
    expected = (a.astype(np.float64) @ b.astype(np.float64) + out.astype(np.float64)).astype(out.dtype)
    multiply[1, cj.device().target.plane_dim](tuple(map(cj.static, (a, b, out))), shape, types)
    np.testing.assert_array_equal(out.astype(np.float64), expected.astype(np.float64))


def test_every_instruction_is_right_and_is_in_the_code_object(simulator, monkeypatch):
    amd.require_hiprtc()
    arch, batches = simulator.target.architecture, amd.Batches()
    batches.watch(monkeypatch, with_gfx90a=False)
    for types in NATIVE[arch]:
        check_product((16, 16, 32), types)
    (binary,) = batches.compile()
    assert amd.matrix_instructions(binary, arch) == {
        unit.instruction for unit in simulator.target.matrix_units
    }


@pytest.mark.parametrize(("types", "orders"), [(FLOATS[0], "FCF"), (DOUBLES, "CCC")], ids=str)
def test_several_tiles_in_either_order(simulator, types, orders):
    check_product((32, 32, 64 // types[0].size), types, orders)


@pytest.mark.parametrize(("shape", "types"), [((16, 8, 32), BYTES[1]), ((32, 24, 8), DOUBLES)], ids=str)
def test_shapes_that_no_unit_takes(simulator, shape, types):
    check_product(shape, types)


def test_fill_and_cast_and_a_sum_as_the_next_operand(simulator):
    @cj.kernel
    def chain(x, out):
        a, b, acc = (cj.mma.fragment(role, (16, 32, 32), cj.f16) for role in ("a", "b", "acc"))
        a.fill(0.5)
        b.load(x)
        cj.mma.execute(a, b, acc)
        for e in cj.unroll(range(len(acc))):
            acc[e] += cj.f16(acc.coords(e)[0])
        total = acc.cast(cj.f32)
        cj.mma.execute(acc, b, total)
        total.store(out.T)

    x, out = operand((32, 32), cj.f16), np.zeros((32, 16), np.float32)
    chain[1, simulator.target.plane_dim](x, out)
    first = np.full((16, 32), 0.5) @ x + np.arange(16)[:, None]
    np.testing.assert_array_equal(out.T, first + first @ x)


def test_each_element_has_one_lane(simulator):
    @cj.kernel
    def count(out):
        for k, role in enumerate(("a", "b", "acc")):
            for n in 8, 16:
                f = cj.mma.fragment(role, (16, n, 16), cj.f16)
                for e in range(len(f)):
                    cj.atomic.add(out[k], f.coords(e), 1)

    out = np.zeros((3, 16, 16), np.int32)
    count[1, simulator.target.plane_dim](out)
    assert (out[0] == 2).all() and (out[1:, :, :8] == 2).all() and (out[1:, :, 8:] == 1).all()
