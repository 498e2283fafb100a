import json
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from onnx import helper, numpy_helper

import converter
from converter import cli
from converter.measurement.benchmark import bench_per_layer
from converter.measurement.profiling import on_host
from converter.measurement.profiling.limits import Limits
from converter.measurement.profiling.on_host import KernelTimer, time_kernel
from tests.converter.random_models import make_model, needs_board


def two_rates():
    """Over 12 frames, `fast` runs on each and `slow` on every third."""
    rng = np.random.default_rng(0)
    shapes = {"a": (37, 19, 1), "b": (11, 37, 3)}
    weights = [numpy_helper.from_array(rng.standard_normal(s).astype("f"), name) for name, s in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "a"], ["h"], name="fast"),
        helper.make_node("Conv", ["h", "b"], ["y"], name="slow", strides=[3]),
    ]
    return make_model(nodes, {"x": [1, 19, 12]}, {"y": [1, 11, 4]}, weights)


def products(profile):
    return {kernel.layer: kernel for kernel in profile.kernels if kernel.macs}


def assert_counts(profile):
    fast, slow = products(profile)["fast"], products(profile)["slow"]
    assert (fast.macs, fast.calls_per_step) == (37 * 19, 1)
    assert (slow.macs, slow.calls_per_step) == (11 * 37 * 3, pytest.approx(1 / 3))
    assert fast.bytes_moved >= 4 * (37 * 19 + 19 + 37)


def test_the_host_counts_calls_and_gives_each_a_time_and_a_limit():
    profile = bench_per_layer(converter.convert(two_rates(), streaming=True), frames=24, seconds=0.05)
    assert_counts(profile)
    assert all(kernel.cost > 0 and kernel.least_ns > 0 for kernel in profile.kernels)
    assert "slow (Conv)" in str(profile)


def test_the_limits_are_those_of_the_targets_vectors_on_a_named_processor():
    profile = bench_per_layer(converter.convert(two_rates(), streaming=True, target="generic"), frames=6, seconds=0.02)
    assert f"({binding.get_host_cpu_name()}), without vectors" in str(profile)
    assert profile.to_json()["limits"]["processor"] == profile.limits.processor


@needs_board("cortex-m4")
@pytest.mark.parametrize("emit", ["c", "obj"])
def test_the_kernels_cycles_add_up_to_the_steps(emit):
    profile = bench_per_layer(converter.convert(two_rates(), streaming=True, target="cortex-m4", emit=emit), frames=24)
    assert_counts(profile)
    assert all(kernel.cost >= kernel.macs for kernel in profile.kernels)  # this processor has no float vectors
    assert sum(kernel.per_step for kernel in profile.kernels) == pytest.approx(profile.whole_step, rel=0.05)


def test_a_limit_is_the_slower_of_computing_and_reading():
    site = next(site for site in converter.convert(two_rates(), streaming=True).compiled.program.sites if site.macs)
    assert Limits(2, 1000, {16: 1e6}).least_ns(site) == (site.macs / 2, "compute")
    assert Limits(1e6, 1e6, {16: 8, 1024: 4, 1 << 20: 1}).least_ns(site) == (site.nbytes / 4, "memory")


@pytest.mark.parametrize("model", ["torchscript_lookahead.onnx", "keras3_tcn_causal_int8.tflite"])
def test_any_kernel_can_be_timed_alone(model):
    path = Path(__file__).parents[1] / "data" / model
    program = converter.convert(path, streaming=True, frames_per_step=2).compiled.program
    timer = KernelTimer(program, program.sites)
    assert all(timer.time(site, seconds=0.001) > 0 for site in program.sites)


def test_a_kernel_that_counts_its_frames_starts_afresh_on_each_turn(monkeypatch):
    path = Path(__file__).parents[1] / "data" / "torchscript_lookahead.onnx"
    program = converter.convert(path, streaming=True, frames_per_step=2).compiled.program
    site = next(site for site in program.sites if "append" in site.call.name)
    made, operand = [], on_host._operand
    monkeypatch.setattr(on_host, "_operand", lambda *args: made.append(operand(*args)) or made[-1])
    time_kernel(program, site, seconds=0.001)
    (count,) = (array[view.offset] for array, view in zip(made, site.arguments, strict=True) if view.dtype == "int32")
    assert count == 1


def test_the_command(tmp_path, capsys):
    (tmp_path / "m.onnx").write_bytes(two_rates().SerializeToString())
    with pytest.raises(SystemExit) as stop:
        cli.main(["bench", str(tmp_path / "m.onnx"), "--per-layer", "--seconds", "0.05", "--json"])
    kernels = json.loads(capsys.readouterr().out)["bench"]["kernels"]
    assert stop.value.code == 0
    assert sum(kernel["macs"] * kernel["calls_per_step"] for kernel in kernels) == 12 * 37 * 19 + 4 * 11 * 37 * 3
