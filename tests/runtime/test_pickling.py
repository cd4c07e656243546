"""Kernels and structs travel to other processes."""

import pickle

import cloudpickle
import numpy as np
import pytest
from processes import printed_by

import cubejit as cj

DEFINITIONS = """
import multiprocessing, pickle, sys
from typing import Annotated
import cloudpickle
import numpy as np
import cubejit as cj
from cubejit import ABSOLUTE_POS, f16

@cj.struct
class Ramp:
    start: float
    steps: cj.Const[int]

    def at(self, i):
        if i % 2:
            return sum([self.start for _ in cj.unroll(range(self.steps))])
        return 0.0

@cj.func
def clipped(x):
    return x if x < LIMIT else LIMIT

LIMIT = 7.0

@cj.kernel(checked=False)
def fill(ramp, bias: "Annotated[float, f16]", out, count: cj.Const[int]):
    if ABSOLUTE_POS < len([0] * count):
        out[ABSOLUTE_POS] = clipped(ramp.at(ABSOLUTE_POS) * ABSOLUTE_POS) + bias

def run(kernel, ramp):
    out = np.zeros(5, np.float32)
    kernel.over(5)(ramp, 2049.0, out, 4)
    return kernel.checked, out.tolist()
"""
EXPECTED = "(False, [2048.0, 2051.0, 2048.0, 2055.0, 0.0])\n"  # 2049 is no f16


def test_a_spawned_process_finds_them_by_name(tmp_path):
    main = """
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(run, (fill, Ramp(1.5, 2))))
"""
    assert printed_by(DEFINITIONS + main, tmp_path) == EXPECTED


def test_cloudpickle_carries_them_to_where_their_source_is_not(tmp_path):
    sent = printed_by(DEFINITIONS + "print(cloudpickle.dumps((run, fill, Ramp(1.5, 2))).hex())", tmp_path)
    receiver = "import pickle, sys; run, *args = pickle.loads(bytes.fromhex(sys.argv[1])); print(run(*args))"
    assert printed_by(receiver, tmp_path, sent) == EXPECTED  # which overwrites the first script


def test_a_local_kernel_takes_its_captures_along():
    def scaling(factor):
        @cj.kernel
        def scale(x):
            x[cj.ABSOLUTE_POS] *= factor

        return scale

    x, again = np.ones(2), pickle.loads(cloudpickle.dumps(scaling(3)))
    pickle.loads(cloudpickle.dumps(again)).over(2)(x)
    assert x.tolist() == [3, 3]
    with pytest.raises((pickle.PicklingError, AttributeError), match="local"):
        pickle.dumps(scaling(3))


def ones(out):
    out[cj.ABSOLUTE_POS] = 1


def test_a_kernel_of_a_plain_function_keeps_its_options():
    kernel = pickle.loads(pickle.dumps(cj.kernel(ones, fast_math=True, max_registers=32)))
    assert (kernel.function, kernel.fast_math, kernel.max_registers) == (ones, True, 32)


def test_the_languages_own_structs():
    @cj.kernel
    def gather(view, divisor, out):
        out[cj.ABSOLUTE_POS] = view[divisor.divmod(cj.u32(cj.ABSOLUTE_POS))]

    x, out = np.arange(6).reshape(2, 3), np.zeros(6, int)
    given = cj.View(x, cj.PermutedLayout(x.shape, (1, 0))), cj.FastDivmod(2)
    gather.over(6)(*pickle.loads(pickle.dumps(given)), out)
    assert out.tolist() == x.T.ravel().tolist()
