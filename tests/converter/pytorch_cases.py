"""PyTorch modules and .pt2 files, against PyTorch. An export takes a second, so each case covers several things."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import converter
from tests.converter.random_models import assert_close

FREE = {"streaming": True, "input_shape": {"x": (1, "T", 3)}}
X = torch.randn(1, 7, 3, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Applying(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)
        self.eval()

    def forward(self, x):
        return self.function(self, x)


def causal():
    """In training mode, with running statistics that matter."""
    norm = nn.BatchNorm1d(5)
    norm.running_mean.normal_()
    return nn.Sequential(nn.ConstantPad1d((2, 0), 0), nn.Conv1d(3, 5, 3), norm, nn.Dropout(), nn.Tanh())


def assert_streams(conversion, module, x, axis):
    model = conversion.load()
    frames = [model.step(frame.numpy())[0] for frame in x.split(1, axis)]
    assert_close(np.concatenate(frames, axis), module(x).numpy(force=True))


def test_a_module_in_training_mode_is_converted_for_inference_and_left_as_it_was():
    module = causal()
    before = copy.deepcopy(module.state_dict())
    shapes = {"input": {2: Dim("time")}}
    conversion = converter.convert(module, example_inputs=X.mT, dynamic_shapes=shapes, streaming=True, emit="llvm")
    result = converter.check(conversion)
    assert result.passed and result.reference.startswith("PyTorch")
    assert "PyTorch" in str(converter.bench(conversion, seconds=0.01))
    assert ["training mode" in warning for warning in conversion.warnings] == [True]
    assert all(part.training for part in module.modules())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert_streams(conversion, module.eval(), torch.randn(1, 3, 23), 2)

    module[1].bias.data += 1  # the reference is the module, not its export
    assert not converter.check(conversion).passed


@pytest.mark.parametrize("layer", [nn.LSTM, nn.RNN])
def test_a_recurrence_keeps_a_free_length(layer):
    def forward(self, x):
        y, _ = self.layer(x)
        return y.reshape(1, y.shape[1], 5, 1)

    module = Applying(forward, layer=layer(3, 5, batch_first=True))
    conversion = converter.convert(module, example_inputs=(X,), strict=True, **FREE)
    assert_streams(conversion, module, torch.randn(1, 23, 3), 1)


def test_ports_are_named_after_arguments_and_keys():
    class Cell(nn.Module):
        def forward(self, x, state, power=1, *, gain):
            total, last = state
            return {"y": (total + last) * gain + x**power, "none": None, "state": (total + x, x.neg_())}

    x = X[0, 0].clone()
    examples = {"gain": torch.ones(1), "state": (x * 0, x * 0), "power": 2, "x": x.numpy()}
    pairs = {"state_0": "state_0_out", "state_1": "state_1_out"}
    conversion = converter.convert(Cell().eval(), example_inputs=examples, state=pairs, fix={"gain": 0.5}, emit="llvm")
    assert [port["name"] for side in ("inputs", "outputs") for port in conversion.manifest[side]] == ["x", "y"]
    assert torch.equal(x, X[0, 0]) and converter.check(conversion).passed
    model, (a, b, c) = conversion.load(), X[0, :3].numpy()
    assert_close([model.step(frame)[0] for frame in (a, b, c)][-1], a * 0.5 + c**2)


def test_a_branch_on_the_length_is_refused_even_if_the_example_is_zeros():
    module = Applying(lambda _, x: x * 2 if x.shape[1] % 2 else x * 3)
    with pytest.raises(converter.Refusal, match=r"not where 'x' is \[1, 8, 3\]"):
        converter.convert(module, example_inputs=X * 0, **FREE)


def test_a_branch_on_a_far_length_warns():
    module = Applying(lambda _, x: x * 2 if x.shape[1] > 100 else x * 3)
    (warning,) = converter.convert(module, example_inputs=X, **FREE).warnings
    assert "differs from the model where 'x' is [1, 1024, 3]" in warning


def test_a_branch_on_the_data_is_not_traced():
    module = Applying(lambda _, x: x * 2 if x.abs().max() > 99 else x * 3)
    with pytest.raises(converter.Refusal, match=r"cannot export the model: .*data-dependent"):
        converter.convert(module, example_inputs=X, **FREE)


def test_hidden_state_is_refused_and_left_as_it_was():
    def forward(self, x):
        self.last = self.total.add_(x) + self.last
        return x

    module = Applying(forward, total=nn.Buffer(torch.zeros(1, 7, 3)), last=0)
    with pytest.raises(converter.Refusal, match="keeps state"):
        converter.convert(module, example_inputs=X)
    assert module.last == 0 and not module.total.any()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "example_inputs="),
        ({"example_inputs": X.mT}, "cannot be multiplied"),
        ({"example_inputs": (X, X)}, "do not fit `forward`"),
        ({"example_inputs": object()}, "the input 'input' is a object"),
        ({"example_inputs": X, "input_shape": {"input": ("T", 3)}}, "does not fit the input"),
        ({"example_inputs": X, "dynamic_shapes": {"x": {1: Dim.DYNAMIC}}}, "dynamic_shapes do not fit"),
    ],
)
def test_wrong_examples_are_explained(keywords, message):
    with pytest.raises(converter.Refusal, match=message):
        converter.convert(nn.Linear(3, 5), **keywords)


def test_a_pt2_file_keeps_its_free_dimensions(run, tmp_path):
    module, path = causal().eval(), tmp_path / "m.pt2"
    shapes = ({0: Dim("batch"), 2: Dim("time", max=500)},)
    torch.export.save(torch.export.export(module, (torch.randn(2, 3, 9),), dynamic_shapes=shapes), path)
    conversion = converter.convert(path, streaming=True, allow_code=True, strict=True, emit="llvm")
    assert "sizes up to 500" in conversion.summary
    assert_streams(conversion, module, torch.randn(1, 3, 23), 2)
    result = converter.check(conversion)
    assert result.passed and result.reference.startswith("PyTorch")

    path.write_bytes(path.read_bytes()[:1000])
    assert "cut short" in run("inspect", str(path), "--allow-code")[2]


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(7)])
def test_a_program_exported_in_training_mode_is_refused(layer):
    with pytest.raises(converter.Refusal, match="exported in training mode"):
        converter.convert(torch.export.export(layer, (X,)))


def test_checkpoints_and_torchscript_are_refused_with_a_remedy(run, tmp_path):
    torch.save(nn.Linear(3, 5).state_dict(), tmp_path / "m.pth")
    torch.jit.trace(nn.Linear(3, 5), X).save(tmp_path / "m.pt")
    for name, remedy in {"m.pth": "load its weights", "m.pt": "torch.jit.load"}.items():
        status, _, errors = run("inspect", str(tmp_path / name), "--allow-code")
        assert status == 1 and remedy in errors
