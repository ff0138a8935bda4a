"""Order, boundaries, counts, flags and positions, against what record_order.py recorded from CNTK 2.7."""

import json

import pytest
import record_order

from cntkpy import io

CHECKSUMS = json.loads(record_order.RECORD.read_text())


@pytest.mark.filterwarnings("ignore:dropped sequences")
@pytest.mark.parametrize("block_sequences", [3, 1 << 15])
def test_random_setups_agree_with_cntk(tmp_path, monkeypatch, block_sequences):
    # Short blocks put a seam between blocks in most minibatches.
    monkeypatch.setattr("cntkpy.io.timeline.BLOCK_SEQUENCES", block_sequences)
    recorded = {number: checksum for number, checksum in enumerate(CHECKSUMS) if checksum is not None}
    assert len(recorded) > 490
    for number, checksum in recorded.items():
        setup = record_order.draw_setup(number)
        record_order.write_files(io, setup, tmp_path)
        steps = record_order.delivered(io, setup, tmp_path, record_order.our_samples)
        assert record_order.checksum(steps) == checksum, setup
