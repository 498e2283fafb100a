"""Trains the spoken-digit LSTM and exports it to ONNX. Needs tensorflow, keras and tf2onnx."""

import argparse
from pathlib import Path

import keras
import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from features import BANDS, FRAMES, log_mel, place

SEED = 1
UNITS = 80
EPOCHS = 50
BATCH = 32
VALIDATION_CLIPS = 200


def build_model(batch: int | None = None) -> keras.Model:
    frames = keras.Input((FRAMES, BANDS), batch_size=batch, name="frames")
    summary = keras.layers.Dropout(0.2, name="dropout")(keras.layers.LSTM(UNITS, name="lstm")(frames))
    return keras.Model(frames, keras.layers.Dense(10, activation="softmax", name="digit")(summary))


def augment(clip: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Varies the speed, the loudness, the place in the window and the noise floor."""
    times = np.arange(0, len(clip) - 1, rng.uniform(0.92, 1.08))
    audio = place(np.interp(times, np.arange(len(clip)), clip) * 2 ** rng.uniform(-1, 1), rng.random())
    return audio + rng.standard_normal(len(audio), np.float32) * 10 ** rng.uniform(-5.5, -3.3)


def train(clips: list[np.ndarray], labels: np.ndarray) -> keras.Model:
    """Holds some clips back, to watch. The last epoch's weights are the result."""
    rng = np.random.default_rng(SEED)
    held, used = np.split(rng.permutation(len(clips)), [VALIDATION_CLIPS])
    validation = np.stack([log_mel(place(clips[i])) for i in held])
    model = build_model()
    rate = keras.optimizers.schedules.CosineDecay(5e-3, EPOCHS * -(-len(used) // BATCH))
    model.compile(keras.optimizers.Adam(rate, global_clipnorm=1.0), "sparse_categorical_crossentropy")
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(used), -(-len(used) // BATCH)):
            model.train_on_batch(np.stack([log_mel(augment(clips[i], rng)) for i in batch]), labels[batch])
        accuracy = np.mean(model.predict_on_batch(validation).argmax(-1) == labels[held])
        print(f"epoch {epoch + 1}: validation accuracy {accuracy:.1%}", flush=True)
    return model


def export(trained: keras.Model, folder: Path) -> Path:
    model = build_model(batch=1)  # also leaves the optimizer's state behind
    model.set_weights(trained.get_weights())
    model.save(folder / "spoken_digits.keras")
    model(np.zeros((1, FRAMES, BANDS), np.float32))
    path = folder / "spoken_digits.onnx"
    model.export(path, format="onnx", verbose=False)
    exported = onnx.load(path)
    output = exported.graph.output[0]
    last = next(node for node in exported.graph.node if output.name in node.output)
    last.output[0] = output.name = "digit"  # the exporter calls it "Identity:0"
    onnx.checker.check_model(exported)
    onnx.save(exported, path)
    return path


def count_correct(path: Path, clips: list[np.ndarray], labels: np.ndarray) -> int:
    session = onnxruntime.InferenceSession(path)
    name = session.get_inputs()[0].name
    guesses = [session.run(None, {name: log_mel(place(clip))[None]})[0].argmax() for clip in clips]
    return int(np.sum(guesses == labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an .npz file with samples, offsets, labels and is_test")
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent, help="folder for the model")
    args = parser.parse_args()

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(SEED)

    data = np.load(args.data)
    clips = np.split(data["samples"].astype(np.float32) / 32768, data["offsets"][1:-1])
    labels, is_test = data["labels"].astype(np.int32), data["is_test"]
    model = train([clips[i] for i in np.flatnonzero(~is_test)], labels[~is_test])

    args.output.mkdir(parents=True, exist_ok=True)
    path = export(model, args.output)
    correct = count_correct(path, [clips[i] for i in np.flatnonzero(is_test)], labels[is_test])
    print(f"{path}: {correct} of {is_test.sum()} test clips correct, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
