"""Stream = batch on random graphs with attention, scans, signal layers and index arithmetic.

RANDOM_STREAMS=5000 runs more of them.
"""

import os

import pytest

from tests.reactive.layers_attention import AttentionModel
from tests.reactive.layers_index import IndexLayers, IndexModel
from tests.reactive.layers_scans import ScanLayers
from tests.reactive.layers_signal import SignalLayers, SignalModel
from tests.reactive.test_random_streams import assert_stream_equals_batch

FIRST, COUNT = int(os.environ.get("FIRST_STREAM", 0)), int(os.environ.get("RANDOM_STREAMS", 105))


class MixedModel(ScanLayers, SignalLayers, IndexLayers, AttentionModel):
    def layers(self):
        return super().layers() + self.scan_layers() + (self.signal_layers() + self.index_layers()) * 2


KINDS = (AttentionModel, MixedModel, IndexModel, MixedModel, AttentionModel, MixedModel, SignalModel)


# Attention after a buffered layer; keys that come in pairs before they are certain to exist; a held value in a static
# stream; and a stream that ends within a shift's padding.
RARE = (1704, 2387, 5263, 6887)


@pytest.mark.parametrize("seed", sorted({*range(FIRST, FIRST + COUNT), *RARE}))
def test_stream_equals_batch(seed):
    mode = ("unbounded", "windows", "unbounded", "windows", "hops")[seed % 5]
    # Every fourth model has a short --max-context, which does not go with --hop.
    assert_stream_equals_batch(seed, "windows" if (mode, seed % 4) == ("hops", 0) else mode, kind=KINDS[seed % 7])
