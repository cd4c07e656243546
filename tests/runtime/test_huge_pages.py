import re
from pathlib import Path

import pytest
import torch

import cubejit as cj


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="no huge pages")
def test_a_large_result_for_pytorch_asks_for_huge_pages():
    @cj.host_function()
    def like(x):
        return cj.new_result(x.shape, x.dtype)

    for _ in range(3):  # the last is replayed
        result = like(torch.empty(40 << 20, dtype=torch.uint8))
        middle = result.data_ptr() + len(result) // 2
        areas = re.findall(
            r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
        )
        (flags,) = (flags for low, high, flags in areas if int(low, 16) <= middle < int(high, 16))
        assert "hg" in flags.split()
