"""The arguments, defaults and element types of operators and layers, against the Keras that saved them."""

import numpy as np
import pytest
import tensorflow as tf

import converter
import frontends
from frontends.keras import activations
from midlevel_tosa.errors import Refusal
from tests.frontends.keras_support import Bench, assert_close, step
from tests.frontends.onnx_support import floats

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def k(tmp_path):
    return Bench("keras", "keras", tmp_path)


def integers(dtype, low, high):
    return np.random.default_rng(0).integers(low, high, (2, 3, 5)).astype(dtype)


def test_a_function_as_an_activation_keeps_the_defaults_of_its_module(k):
    x, modules = k.input(array=floats(3, 6, scale=3)), (k.keras.ops, k.keras.activations, tf.nn)
    functions = [getattr(module, name) for module in modules for name in activations.FUNCTIONS if hasattr(module, name)]
    imported = k.check([k.layers.Activation(function)(x) for function in functions])
    assert not imported.warnings


def test_attributes(k):
    o, x, ids = k.keras.ops, k.input(2, 3, 5), k.input(array=integers("int32", 0, 3))
    outputs = [o.gelu(x), o.gelu(x, False), o.squareplus(x, 2), o.elu(x, 0.3), o.celu(x, 0.3), o.soft_shrink(x, 0.2)]
    outputs += [o.softmax(x, None), o.log_softmax(x, None), o.log_softmax(x, (1, 2)), k.layers.Softmax(None)(x)]
    outputs += [o.argmax(x), o.argmax(x, None, True), o.argmax(x, -2, True), o.take(x, ids), o.take(x, [1, 7])]
    outputs += [o.max(x, 1, initial=0.5), o.min(x, 2, initial=-0.5), o.repeat(x, 2), o.repeat(x, [1, 2, 0], 1)]
    outputs += [o.clip(x, 1, -1), o.squeeze(x[:, :1], ())]
    k.check([outputs, o.convert_to_tensor(x * 3, "int32"), o.ones_like(ids), o.zeros_like(x, "int32")])


def test_element_types(k):
    o, x = k.keras.ops, k.input(2, 3, 5)
    ids, pixels = k.input(array=integers("int32", -9, 9)), k.input(array=integers("uint8", 100, 250))
    outputs = [f(ids) for f in (o.leaky_relu, o.hard_sigmoid, o.hard_silu, o.sigmoid, o.tanh, o.relu, o.std)]
    outputs += [pixels + np.int32([100, 2, 300, 4, 5]), pixels > 300, o.where(x > 0, 1, 0), o.logical_and(x, ids)]
    k.check([outputs, o.logical_not(ids)])


def test_tensorflow_operators(tmp_path):
    k = Bench("tf_keras", "h5", tmp_path)
    x, pixels = k.input(2, 3, 6), k.input(array=integers("uint8", 100, 250))
    outputs = [tf.nn.silu(x, 2.0), tf.nn.gelu(x), tf.clip_by_value(x, 1.0, -1.0), tf.squeeze(x[:, :1], [])]
    outputs += [tf.reduce_sum(pixels, 1), tf.nn.leaky_relu(tf.cast(x * 9, "int32")), tf.repeat(x, [1, 2, 0], 1)]
    k.check(
        [
            outputs,
            tf.split(x, 2, 2, 2),
            tf.clip_by_value(x, -x * x, 0.5),
            tf.gather(np.float32([3, 5, 7]), tf.argmax(x, 1)),
        ]
    )


def test_arguments_by_name_by_position_or_constant(k):
    L, x, y, row = k.layers, k.input(2, 3, 5), k.input(2, 3, 5), k.input(2, 5)
    valid, column = k.input(array=np.array([[1, 0, 1], [1, 1, 0]], bool)), k.keras.Input((5, 1))
    outputs = [L.Dense(3)(inputs=x), L.GRU(3)(sequences=x), L.GRU(5)(x, row, valid), L.Softmax()(x, y > 0)]
    outputs += [L.GRU(5)(x, initial_state=floats(2, 5)), L.GRU(3)(x, mask=np.array([[1, 0, 1]] * 2, bool))]
    outputs += [L.MultiHeadAttention(2, 3)(x, y, None, valid), L.Add()([x, floats(2, 3, 5)])]
    outputs += [L.MultiHeadAttention(2, 3)(x, y, value_mask=valid), L.GroupQueryAttention(3, 2, 1)(x, y, None, valid)]
    k.check([outputs, k.keras.Model(column, L.Dense(3)(column))(row)])


@pytest.mark.parametrize(("package", "suffix"), [("keras", "keras"), ("keras", "h5"), ("tf_keras", "h5")])
def test_an_activation_may_have_weights(tmp_path, package, suffix):
    k = Bench(package, suffix, tmp_path)
    L, x = k.layers, k.input(2, 3, 5)
    outputs = [L.Dense(3, L.PReLU())(x), L.Conv1D(3, 2, activation=L.PReLU())(x), L.Activation(L.PReLU())(x)]
    model = k.model([outputs, L.GRU(3, activation=L.PReLU())(x)])
    k.expected(model)  # Keras 3 builds an activation only when it runs
    k.check(model)


def test_what_is_not_read_is_traced_as_the_remedy_says(k):
    x = k.input(2, 3, 5)
    model = k.model(k.keras.ops.prod(k.layers.Dense(3)(x), 1, dtype="float32"))
    with pytest.raises(Refusal, match=r"'prod.*dtype.*--allow-code") as caught:
        frontends.load(k.save(model))
    assert "damaged" not in str(caught.value)
    assert_close(step(converter.convert(k.path, allow_code=True).load(), k.arrays), k.expected(model), ["y"])


def test_a_low_rank_update_needs_an_archive(tmp_path):
    k = Bench("keras", "h5", tmp_path)
    model = k.model(k.layers.Dense(3, lora_rank=2)(k.input(2, 5)))
    with pytest.raises(Refusal, match=r"low-rank.*\.keras"):
        frontends.load(k.save(model))
    k.path = k.path.with_suffix(".keras")
    k.check(model)


def test_an_integer_policy_on_floats_is_refused(k):
    x = k.input(2, 5)
    with pytest.raises(Refusal, match="'int32' is not supported on floats"):
        frontends.load(k.save(k.model(k.layers.Rescaling(2.5, dtype="int32")(x))))
    k.check(k.keras.ops.cast(k.layers.Rescaling(2.5)(x), "int32"))
