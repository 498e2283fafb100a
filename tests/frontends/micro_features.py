"""pymicro-features, as the reference for the micro front end."""

import platform

import numpy as np
import pytest


def pymicro_features(samples):
    """Its float features, which are the integers over 25.6."""
    module = pytest.importorskip("pymicro_features")
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split("."))) >= (2, 41):
        pytest.skip("pymicro-features takes its filters from log1pf, which this C library may round differently")
    frontend = module.MicroFrontend()
    frames = [frontend.process_samples(chunk.tobytes()).features for chunk in samples.reshape(-1, 160)]
    return np.array([frame for frame in frames if frame], np.float32)
