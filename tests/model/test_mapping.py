import sys
from pathlib import Path

import pytest

from sparkpool import Encoder


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_table_is_the_files_own_pages_and_not_a_copy(toy):
    encoder = Encoder.load(toy.model)
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(".arrow")]
    ranges = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
    assert any(encoder.model.table.ctypes.data in addresses for addresses in ranges)
