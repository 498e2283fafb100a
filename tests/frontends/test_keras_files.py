"""Keras files that must be refused, forms that older releases wrote, and what reading a file imports."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

import frontends
from frontends.keras import NeedsTensorFlow, supported
from midlevel_tosa.errors import Refusal
from tests.frontends.keras_support import FORMATS, Bench, assert_close
from tests.frontends.onnx_support import execute

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=FORMATS, ids="-".join)
def k(request, tmp_path):
    return Bench(*request.param, tmp_path)


def refusal(path):
    with pytest.raises(Refusal) as caught:
        frontends.keras.import_model(frontends.keras.read(path), frontends.ImportOptions())
    return caught.value


def edit(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"])
        file.attrs["model_config"] = json.dumps(config)


def test_weights_alone_are_refused(k, tmp_path):
    k.model(k.layers.Dense(2)(k.input(1, 3))).save_weights(path := tmp_path / "only.weights.h5")
    assert "weights-only" in str(refusal(path))


def test_a_cut_file_is_refused(k):
    path = k.save(k.model(k.layers.Dense(2)(k.input(1, 3))))
    path.write_bytes(path.read_bytes()[:2000])
    assert "damaged" in str(refusal(path))


def test_all_unsupported_layers_are_listed(k):
    x = k.layers.ConvLSTM3D(1, 1, name="cube")(k.input(1, 2, 2, 2, 2, 1))
    message = str(refusal(k.save(k.model(k.layers.Discretization([0.0], name="bins")(x)))))
    assert "ConvLSTM3D (layer 'cube')" in message
    assert "Discretization (layer 'bins')" in message


def test_code_in_a_file_needs_tensorflow(k):
    class Doubled(k.layers.Dense):
        def call(self, x):
            return 2 * super().call(x)

    def cubed(x):
        return x * x * x

    x = k.input(1, 3)
    for layer in (Doubled(2), k.layers.Lambda(lambda x: x + 1), k.layers.Dense(2, cubed)):
        assert isinstance(refusal(k.save(k.model(layer(x)))), NeedsTensorFlow)


def test_other_precisions_and_training_calls_are_refused(k):
    x = k.input(1, 3)
    assert "float64" in str(refusal(k.save(k.model(k.layers.Dense(2, dtype="float64")(x)))))
    assert "training=True" in str(refusal(k.save(k.model(k.layers.Dropout(0.5)(x, training=True)))))


def test_a_mask_that_cannot_be_followed_is_refused(k):
    y = k.layers.GroupNormalization(1, name="norm")(k.layers.Masking()(k.input(1, 1, 1)))
    error = refusal(k.save(k.model(y)))
    assert ("mask" in error.problem, error.location.name) == (True, "norm")


def test_a_mask_that_depends_on_the_order_of_layers_is_refused(tmp_path):
    k = Bench("keras", "keras", tmp_path)
    x = k.layers.Masking()(k.input(1, 4, 3))
    path = k.save(k.model([k.layers.GRU(2)(x), k.layers.MultiHeadAttention(1, 2)(x, x)]))
    assert "shares a masked input" in str(refusal(path))
    path = k.save(k.model([k.layers.GRU(2)(x, initial_state=k.input(1, 2))]))
    assert "ignores the mask" in str(refusal(path))


def test_lora_is_merged_and_quantization_refused(tmp_path):
    k = Bench("keras", "keras", tmp_path)
    x = k.input(1, 5)
    k.check(k.layers.Dense(3, lora_rank=2)(x))
    model = k.model(k.layers.Dense(3)(x))
    model.quantize("int8")
    model.save(k.path)
    assert "int8" in str(refusal(k.path))


def test_an_unknown_setting_is_refused(tmp_path):
    k = Bench("tf_keras", "h5", tmp_path)
    path = k.save(k.model(k.layers.Dense(2)(k.input(1, 3))))
    edit(path, lambda config: config["layers"][1]["config"].update(gain=2))
    assert "gain" in str(refusal(path))


def test_graph_nodes_as_layers(tmp_path):
    """Early TensorFlow 2 stored each operator as a graph node, and tf-keras still loads those."""
    k = Bench("tf_keras", "h5", tmp_path)
    x, floats, index = k.input(2, 4, 3), {"T": {"type": "DT_FLOAT"}}, {"type": "DT_INT32"}
    masks = {"begin_mask": {"i": "1"}, "end_mask": {"i": "1"}, "shrink_axis_mask": {"i": "2"}, "Index": index}
    nodes = [
        ("Sub", {}, {0: np.float32(1.5)}),
        ("Mean", {"keep_dims": {"b": True}, "Tidx": index}, {1: np.int32([1])}),
        ("StridedSlice", masks, {1: np.int32([0, -1]), 2: np.int32([0, 0]), 3: np.int32([1, 1])}),
    ]
    outputs = []
    for op, attributes, constants in nodes:
        node = {"name": op, "op": op, "input": ["x"] * (1 + len(constants)), "attr": floats | attributes}
        outputs.append(k.keras.src.engine.base_layer.TensorFlowOpLayer(node, op, constants)([x]))
    model = k.model(outputs)
    imported = frontends.load(k.save(model))
    assert_close(execute(imported, k.arrays), k.expected(model), [op for op, *_ in nodes])


def test_reading_imports_no_framework(tmp_path):
    k = Bench("keras", "keras", tmp_path)
    path = k.save(k.model(k.layers.Dense(2)(k.input(1, 3))))
    script = "import sys, frontends; frontends.load(sys.argv[1]); print({'keras', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True).strip() == "set()"


def test_the_table_names_layers_of_keras():
    import keras
    import tf_keras

    names = {name for name in supported() if not name.startswith("ops.")}
    others = {name for name in names if not hasattr(keras.layers, name) and not hasattr(tf_keras.layers, name)}
    assert others == {"Functional", "Sequential"}
