"""Makes the all-int8 TFLite model from spoken_digits.keras. Needs tensorflow, tf-keras and tflite-micro."""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from features import BANDS, FRAMES, log_mel, place
from tflite_micro.python.tflite_micro import runtime

SEED = 1
CALIBRATION_CLIPS = 300
HERE = Path(__file__).parent


def in_keras_2(trained: keras.Model) -> tf_keras.Model:
    """TensorFlow's converter has an integer LSTM only for Keras 2's layer. The weights are laid out alike."""
    frames = tf_keras.Input((FRAMES, BANDS), batch_size=1, name="frames")
    summary = tf_keras.layers.LSTM(trained.get_layer("lstm").units, name="lstm")(frames)
    model = tf_keras.Model(frames, tf_keras.layers.Dense(10, activation="softmax", name="digit")(summary))
    model.set_weights(trained.get_weights())
    return model


def quantize(model: tf_keras.Model, clips: list[np.ndarray]) -> bytes:
    rng = np.random.default_rng(SEED)
    windows = [log_mel(place(clips[i], rng.random())) for i in rng.permutation(len(clips))[:CALIBRATION_CLIPS]]
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([window[None]] for window in windows)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def count_correct(content: bytes, clips: list[np.ndarray], labels: np.ndarray, reset: bool) -> int:
    """The fused LSTM keeps its state from one call to the next unless it is reset."""
    interpreter = runtime.Interpreter.from_bytes(content)
    port = interpreter.get_input_details(0)["quantization_parameters"]
    correct = 0
    for i in np.random.default_rng(SEED).permutation(len(clips)):
        if reset:
            interpreter.reset()
        steps = np.round(log_mel(place(clips[i])) / port["scales"][0]) + port["zero_points"][0]
        interpreter.set_input(steps.clip(-128, 127).astype(np.int8)[None], 0)
        interpreter.invoke()
        correct += int(interpreter.get_output(0).argmax() == labels[i])
    return correct


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an .npz file with samples, offsets, labels and is_test")
    parser.add_argument("--model", type=Path, default=HERE / "spoken_digits.keras", help="the trained model")
    parser.add_argument("-o", "--output", type=Path, default=HERE, help="folder for the int8 model")
    args = parser.parse_args()

    data = np.load(args.data)
    clips = np.split(data["samples"].astype(np.float32) / 32768, data["offsets"][1:-1])
    training, test = ([clips[i] for i in np.flatnonzero(data["is_test"] == side)] for side in (False, True))
    content = quantize(in_keras_2(keras.saving.load_model(args.model)), training)

    args.output.mkdir(parents=True, exist_ok=True)
    path = args.output / "spoken_digits_int8.tflite"
    path.write_bytes(content)
    print(f"{path}: {len(content):,} bytes")
    for reset, how in ((True, "with a reset before each"), (False, "in random order with no reset")):
        print(f"{count_correct(content, test, data['labels'][data['is_test']], reset)} of {len(test)} correct {how}")


if __name__ == "__main__":
    main()
