"""The operators of ai.onnx.ml, and the outputs of scikit-learn's classifiers."""

import numpy as np
import onnx
import pytest

import converter
import frontends
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import Input, check, data, execute, floats, ints, reference, single

each = pytest.mark.parametrize
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]


def check_ml(kind, *operands, **attributes):
    return check(*single(kind, operands, domain="ai.onnx.ml", **attributes))


def linear(rows, transform):
    """PROBIT takes probabilities."""
    scale, middle = (0.04, 0.5) if transform == "PROBIT" else (1, 0.1)
    weights, intercepts = floats(rows * 5, seed=1, scale=scale), floats(rows, seed=2, scale=scale) + middle
    return {"coefficients": weights.tolist(), "intercepts": intercepts.tolist(), "post_transform": transform}


@each("transform", TRANSFORMS)
@each("labels", [[7, -3], [5, 2**40 + 1, 0]])
def test_a_classifier_with_a_row_for_each_class(transform, labels):
    attributes = linear(len(labels), transform) | {"classlabels_ints": labels, "multi_class": len(labels) % 2}
    assert not check_ml("LinearClassifier", data(9, 5), outputs=2, **attributes).warnings


@each("transform", TRANSFORMS[:4])
def test_a_binary_classifier_with_one_row(transform):
    model = check_ml("LinearClassifier", data(9, 5), outputs=2, classlabels_ints=[7, 3], **linear(1, transform))
    assert bool(model.warnings) == (transform != "LOGISTIC")


def test_one_row_has_no_probit():
    with pytest.raises(Refusal, match="Give each class a row"):
        check_ml("LinearClassifier", data(9, 5), outputs=2, classlabels_ints=[7, 3], **linear(1, "PROBIT"))


def test_a_zero_score_gets_no_share_and_a_tie_goes_to_the_first():
    attributes = {"coefficients": [1.0, 0.0, 1.0], "intercepts": [0.5, 0.0, 0.5], "post_transform": "SOFTMAX_ZERO"}
    check_ml("LinearClassifier", data(9, 1), outputs=2, classlabels_ints=[4, 5, 6], **attributes)


@each("x", [data(5), Input(ints(3, -1, 4, 1, 5)[None]), data(9, 5, time=0)], ids=["vector", "integers", "stream"])
def test_the_inputs_of_linear_models(x):
    check_ml("LinearClassifier", x, outputs=2, classlabels_ints=[1, 2, 3], **linear(3, "SOFTMAX"))


@each("transform", TRANSFORMS)
@each("targets", [1, 3])
def test_regressors(transform, targets):
    model = check_ml("LinearRegressor", data(9, 5), targets=targets, **linear(targets, transform))
    assert bool(model.warnings) == (targets == 1 and transform not in ("NONE", "PROBIT"))


@each("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@each("one_class", [0, 1])
def test_support_vector_regressors(kernel, one_class):
    attributes = {"kernel_type": kernel, "kernel_params": [0.3, 0.7, 3.0], "rho": [0.2], "one_class": one_class}
    vectors = {"n_supports": 3, "support_vectors": floats(15).tolist(), "coefficients": [0.5, -1.5, 0.75]}
    check_ml("SVMRegressor", data(9, 5), **attributes, **vectors)
    check_ml("SVMRegressor", data(9, 5), **attributes, coefficients=floats(5).tolist())


def support_vectors(counts, kernel):
    classes, total = len(counts), sum(counts)
    return {
        "outputs": 2,
        "classlabels_ints": [9, 4, 6, 1][:classes],
        "vectors_per_class": counts,
        "support_vectors": floats(total * 5).tolist(),
        "coefficients": floats((classes - 1) * total, seed=1).tolist(),
        "rho": floats(classes * (classes - 1) // 2, seed=2, scale=0.1).tolist(),
        "kernel_type": kernel,
        "kernel_params": [0.1, 0.7, 2.0],
    }


@each("kernel", ["LINEAR", "RBF"])
@each("counts", [[2, 3], [1, 3, 2], [2, 1, 3, 1]])
def test_support_vector_classifiers(kernel, counts):
    check_ml("SVMClassifier", data(41, 5), **support_vectors(counts, kernel))


@each("transform", TRANSFORMS[1:4])
def test_the_scores_of_pairs_are_transformed(transform):
    check_ml("SVMClassifier", data(9, 5), post_transform=transform, **support_vectors([2, 1, 3, 1], "POLY"))


def test_probabilities_from_pairs_are_refused():
    with pytest.raises(Refusal, match="probability=False"):
        check_ml("SVMClassifier", data(9, 5), prob_a=[-1.0], prob_b=[0.1], **support_vectors([2, 3], "RBF"))


@each("norm", ["MAX", "L1", "L2"])
def test_normalizers(norm):
    check_ml("Normalizer", Input(np.float32([[1, -3, 2], [-1, -2, -5], [0, 0, 0], [0, -1, -2]])), norm=norm)
    check_ml("Normalizer", Input(ints(3, -4, 1)), norm=norm)


@each(
    ("kind", "operands", "attributes"),
    [
        ("Scaler", [data(3, 5)], {"offset": floats(5).tolist(), "scale": floats(5, seed=1).tolist()}),
        ("Scaler", [Input(ints(3, -7, 5))], {"offset": [0.5], "scale": [-1.5]}),
        ("Binarizer", [data(3, 5)], {"threshold": 0.3}),
        (
            "Imputer",
            [Input(np.float32([[1, np.nan], [np.nan, 0]]))],
            {"replaced_value_float": np.nan, "imputed_value_floats": [2.0, 3.0]},
        ),
        ("Imputer", [Input(ints(1, -1, 0)[None])], {"replaced_value_int64": -1, "imputed_value_int64s": [9]}),
        ("ArrayFeatureExtractor", [data(3, 5), ints(4, 0, 1, 1).reshape(2, 2)], {}),
        ("ArrayFeatureExtractor", [ints(5, 7, 9), Input(ints(2, 0))], {}),
    ],
)
def test_preprocessing(kind, operands, attributes):
    check_ml(kind, *operands, **attributes)


@each(
    ("kind", "attributes"),
    [
        ("Scaler", {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}),
        ("Scaler", {"offset": "text"}),
        ("LinearRegressor", {"coefficients": [1.0] * 4}),
        ("LinearRegressor", {"coefficients": [1.0] * 5, "intercepts": [1.0, 2.0]}),
        ("LinearRegressor", {"coefficients": [1.0] * 5, "post_transform": "CUBE"}),
        ("LinearClassifier", {"outputs": 2, "classlabels_ints": [1, 2], **linear(3, "NONE")}),
    ],
)
def test_attributes_that_do_not_fit_are_refused(kind, attributes):
    with pytest.raises(Refusal, match="the_layer"):
        check_ml(kind, data(3, 5), **attributes)


NAMES = ["owl", "cat", "eel"]
LINEAR = """name, scores = ai.onnx.ml.LinearClassifier<LABELS, coefficients = [1.0, 0.5, -1.0, 0.2, 0.1, -2.0],
    intercepts = [0.1, -0.2, 0.3], post_transform = "SOFTMAX">(x)"""
NETWORK = """w = Constant<value = float[2, 3] {1.0, 0.5, -1.0, 0.2, 0.1, -2.0}>()
    flat = Constant<value = int64[1] {-1}>()
    scores = MatMul(x, w)
    best = ArgMax<axis = 1>(scores)
    picked = ai.onnx.ml.ArrayFeatureExtractor(classes, best)
    name = Reshape(picked, flat)"""


def classifier(body, tail="label = Identity(name)", labels='classlabels_strings = ["owl", "cat", "eel"]'):
    text = f"""<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 1]>
        g (float[9, 2] x) => (label, p) {{ {body}\n {tail}\n p = ai.onnx.ml.ZipMap<LABELS>(scores) }}"""
    source = onnx.parser.parse_model(text.replace("LABELS", labels))
    source.graph.initializer.append(onnx.helper.make_tensor("classes", onnx.TensorProto.STRING, [3], NAMES))
    return source


@each("body", [LINEAR, NETWORK], ids=["linear", "network"])
def test_maps_become_tensors_and_strings_positions(body):
    source, x = classifier(body), floats(9, 2)
    names, maps = reference(source, {"x": x})
    model = frontends.load(source)
    positions, scores = execute(model, [x])
    assert [NAMES[i] for i in positions] == names.tolist() and len(set(names)) > 1
    np.testing.assert_allclose(scores, [[row[name] for name in NAMES] for row in maps], atol=1e-6)
    assert ["'owl', 'cat', 'eel'" in note for note in model.notes] == [True, True]
    assert source == classifier(body)
    assert converter.check(converter.convert(source, emit=["llvm"])).passed


def test_a_model_that_computes_with_its_labels_needs_integers():
    tail = "label = Cast<to = 1>(name)"
    with pytest.raises(Refusal, match="integer labels"):
        frontends.load(classifier(LINEAR, tail, 'classlabels_strings = ["4", "5", "6"]'))
    source = classifier(
        LINEAR.replace("LABELS", "classlabels_ints = [4, 5, 6]"), tail, "classlabels_int64s = [4, 5, 6]"
    )
    x = floats(9, 2)
    assert execute(frontends.load(source), [x])[0].tolist() == reference(source, {"x": x})[0].tolist()
