"""HIP C++ through the real hiprtc, with no GPU."""

import amd
import numpy as np
import pytest

import cubejit as cj


@cj.kernel
def tour(x, halves, counts, out):
    i, tile = cj.UNIT_POS, cj.shared(96, cj.f32)
    tile[i] = cj.exp(x[i]) / cj.sqrt(x[i]) + cj.f32(halves[i])
    cj.sync_cube()
    if tile[95 - i] > 1:
        out[i] = cj.plane.sum(cj.f64(tile[0])) + cj.plane.shuffle_down(i, 3)
        cj.sync_plane()
    cj.atomic.add(halves, 0, 1, order="acq_rel")
    cj.atomic.max(counts, i, cj.i64(x[i]))
    print(i)


ARRAYS = [np.zeros(96, dtype) for dtype in (np.float32, cj.bf16, np.int64, np.float64)]
MACHINES = {"gfx1100": 0x41, "gfx1201": 0x4E, "gfx90a": 0x3F, "gfx942": 0x4C}  # LLVM's EF_AMDGPU_MACH


@pytest.mark.parametrize("arch", amd.ARCHITECTURES)
def test_a_code_object_for_each_architecture(arch):
    amd.require_hiprtc()
    compiled = tour[1, 96].compile(*ARRAYS, target=f"hip:{arch}")
    assert "#include" not in compiled.source
    assert (compiled.binary[:4], compiled.binary[48]) == (b"\x7fELF", MACHINES[arch])
    found = amd.mnemonics(compiled.binary, arch)
    assert {"ds_bpermute_b32", "v_div_fixup_f32"} <= found  # the second rounds a quotient correctly


def test_fast_math_gives_up_exact_division():
    amd.require_hiprtc()
    fast = cj.kernel(tour.function, fast_math=True)[1, 96].compile(*ARRAYS, target="hip:gfx942")
    assert "v_div_fixup_f32" not in amd.mnemonics(fast.binary, "gfx942")


@pytest.mark.parametrize(
    ("target", "text"),
    [("hip:gfx950", "These are: gfx1100, gfx1201, gfx90a, gfx942"), ("hip", "as in 'hip:gfx1100'")],
)
def test_other_architectures_never_reach_hiprtc(target, text):
    with pytest.raises(cj.Error, match=text):
        tour[1, 96].compile(*ARRAYS, target=target)


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (lambda: cj.shared(16385, cj.f32).__setitem__(0, 1), "shared memory"),
        (lambda: cj.wgmma.accumulator((64, 8)), "lacks the feature 'wgmma'"),
        (lambda: cj.mma.fragment("a", (16, 16, 16), cj.f16), "64 units share a fragment"),
    ],
    ids=["shared", "wgmma", "plane"],
)
def test_what_the_gpu_lacks_is_refused(body, text):
    with pytest.raises(cj.Error, match=text):
        cj.kernel(lambda body: body())[1, 32].compile(body, target="hip:gfx942")
