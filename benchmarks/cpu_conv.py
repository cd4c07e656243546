"""`ops.conv` and its weight gradient on the CPU in f32, beside PyTorch with the same number of threads.

python benchmarks/cpu_conv.py [a word of a table's title ...]
"""

import itertools
import sys

import torch
from timing import OURS, best_times, print_ratios

import cubejit as cj

BATCH = 8

# Channels, filters, size, taps, stride and groups.
LAYERS = {
    "ResNet-18": [
        (3, 64, 224, 7, 2, 1),
        *((channels, channels, 3584 // channels, 3, 1, 1) for channels in (64, 128, 256, 512)),
        *((c, 2 * c, 3584 // c, taps, 2, 1) for c in (64, 128, 256) for taps in (3, 1)),
    ],
    "depthwise": [
        (channels, channels, size, taps, stride, channels)
        for channels, size, taps, stride in [
            (32, 112, 3, 1),
            (96, 112, 3, 2),
            (144, 56, 3, 1),
            (96, 56, 7, 1),
            (384, 14, 3, 1),
            (960, 7, 5, 1),
        ]
    ],
}
LAYOUTS = {"last": torch.channels_last, "first": torch.contiguous_format}


def rivals(kind, layout, channels, filters, size, taps, stride, groups):
    def whole_numbers(*shape):
        return torch.randint(-1, 2, shape).float().contiguous(memory_format=LAYOUTS[layout])

    x, w = whole_numbers(BATCH, channels, size, size), whole_numbers(filters, channels // groups, taps, taps)
    options = {"stride": stride, "padding": taps // 2, "groups": groups}
    functions, args = (cj.ops.conv, torch.nn.functional.conv2d), (x, w)
    if kind == "gradient":
        y = whole_numbers(*functions[1](x, w, **options).shape)
        functions, args = (cj.ops.conv_grad_weight, torch.nn.grad.conv2d_weight), (x, w.shape, y)
    ours, theirs = functions
    torch.testing.assert_close(ours(*args, **options), theirs(*args, **options), rtol=1e-4, atol=1e-2)
    return {OURS: lambda: ours(*args, **options), "PyTorch": lambda: theirs(*args, **options)}


def main(words):
    torch.manual_seed(0)
    torch.set_num_threads(cj.device("cpu").target.processors)
    for kind, network, layout in itertools.product(("forward", "gradient"), LAYERS, LAYOUTS):
        title = f"{kind}, {network}, channels {layout}"
        if all(word in title for word in words):
            name = "{} to {}, {}^2, {} taps, stride {}".format
            rows = {
                name(*layer): best_times(rivals(kind, layout, *layer), 3, rest=0.02)
                for layer in LAYERS[network]
            }
            print_ratios(title, rows)


if __name__ == "__main__":
    main(sys.argv[1:])
