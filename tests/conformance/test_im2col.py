"""`cj.Im2colReader`, against PyTorch's `unfold`."""

import numpy as np
import pytest
import torch

import cubejit as cj

TILE = (4, 8)


def unfolded(x, taps, **options):
    columns = torch.nn.functional.unfold(torch.from_numpy(x).movedim(-1, 1), taps, **options)
    return columns.unflatten(1, (x.shape[-1], -1)).permute(0, 3, 2, 1).flatten(2).flatten(0, 1).numpy()


@cj.kernel
def read_tiles(x, layout, out, start, whole: cj.Const[tuple] = (False, False)):
    """Each cube walks along two rows of tiles."""
    top = cj.CUBE_POS * 2 * TILE[0]
    reader = cj.Im2colReader(x, layout, TILE, start[0] + top, start[1], whole)
    row, vector = divmod(cj.UNIT_POS, TILE[1] // x.vector_size)
    for left in range(0, out.shape[1] * x.vector_size, 2 * TILE[1]):
        for down, across in (0, 0), (0, 1), (1, 0), (1, 1):
            place = top + down * TILE[0] + row, (left + across * TILE[1]) // x.vector_size + vector
            out[place] = reader.load_simple(down, across, cj.UNIT_POS)
        reader.update_view(2 * TILE[1])


def numbered(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(("lanes", "channels_first"), [(1, False), (4, False), (2, True)])
def test_tiles_are_zero_in_the_padding_and_around_the_matrix(device, lanes, channels_first):
    x = np.moveaxis(numbered(2, 4, 5, 6), 1, -1) if channels_first else numbered(2, 5, 6, 4)
    options = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3)}
    out, layout = np.full((48, 32), np.nan, np.float32), cj.Im2colLayout(x.shape, (3, 2), **options)
    read_tiles[6, 32 // lanes](cj.vectorized(x, lanes), layout, cj.vectorized(out, lanes), (-1, -4))
    np.testing.assert_array_equal(out, np.pad(unfolded(x, (3, 2), **options), [(1, 5), (4, 4)]))


def test_pixels_allow_negative_and_unequal_padding(device):
    x, out = numbered(1, 5, 4, 4), np.empty((16, 16), np.float32)
    layout = cj.Im2colLayout(x.shape, (2, 2), padding=(-1, 0), pixels=(4, 4))
    read_tiles[2, 32](x, layout, out, (0, 0), (True, True))
    np.testing.assert_array_equal(out, unfolded(np.pad(x[:, 1:], [(0, 0), (0, 1), (0, 1), (0, 0)]), (2, 2)))


def test_an_item_is_a_source_of_asynchronous_copies(device):
    @cj.kernel
    def copy(x, out):
        reader = cj.Im2colReader(x, cj.Im2colLayout((*x.shape[:-1], 4), (3, 1), padding=(1, 0)))
        stage = cj.vectorized(cj.shared((6, 12), cj.f32), 4)
        place = cj.UNIT_POS_Y, cj.UNIT_POS_X
        cj.copy_async(reader.item(place[0], 4 * place[1]), stage, 0, place)
        cj.commit_copies()
        cj.wait_copies()
        out[place] = stage[place]

    x, out = numbered(1, 3, 2, 4), np.empty((6, 12), np.float32)
    copy[1, (3, 6)](cj.vectorized(x, 4), cj.vectorized(out, 4))
    np.testing.assert_array_equal(out, unfolded(x, (3, 1), padding=(1, 0)))


def test_checks_that_cannot_fail_are_dropped():
    @cj.kernel(checked=False)
    def read(x, layout, out, whole: cj.Const[tuple]):
        out[cj.UNIT_POS] = cj.Im2colReader(x, layout, whole=whole).load(cj.CUBE_POS, cj.UNIT_POS)

    def comparisons(padding, whole):
        x = numbered(1, 4, 4, 4)
        layout = cj.Im2colLayout(x.shape, (2, 2), padding=padding)
        return read[9, 16].compile(x, layout, numbered(16), whole, target="cuda:sm_90").source.count(" < ")

    least = comparisons(0, (True, True))
    assert comparisons((1, 0), (True, True)) == comparisons(0, (True, False)) == least + 1
    assert comparisons(1, (False, False)) == least + 4


def test_a_layout_for_other_images_is_reported(device):
    x, out = numbered(1, 4, 4, 4), np.zeros((8, 16), np.float32)
    with pytest.raises(cj.KernelError, match=r"images of \(2, 4, 4, 4\), not \(1, 4, 4, 4\)"):
        read_tiles[1, 32](x, cj.Im2colLayout((2, 4, 4, 4), (1, 1)), out, (20, 0))
        device.sync()
    assert not out.any()


def test_misuse_is_refused():
    x, out = numbered(1, 4, 4, 16), numbered(8, 16)
    layout = cj.Im2colLayout(x.shape, (1, 1))
    with pytest.raises(cj.CompileError, match="made in a kernel"):
        cj.Im2colReader(x, layout)
    with pytest.raises(cj.CompileError, match="4 axes"):
        read_tiles[1, 32](x[0], layout, out, (0, 0))
    with pytest.raises(cj.LaunchError, match=r"2\*\*31 pixels"):
        cj.Im2colLayout(x.shape, (1, 1), padding=2**31)
