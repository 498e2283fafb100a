"""Reads and writes the user's data: .npy, .npz and .wav. A file's format is told from its content."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

_SAVE = "Give a .npy or .npz file of numbers, or a .wav file."
_LOSSLESS = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")


@dataclass(frozen=True)
class Sound:
    """`samples` is [time, channels], with a full scale of 1. `encoding` is libsndfile's name, such as PCM_16."""

    samples: Array
    rate: int
    encoding: str = "FLOAT"


def read(path: Path) -> Array | dict[str, Array] | Sound:
    try:
        with path.open("rb") as file:
            head = file.read(12)
            file.seek(0)
            if head[:4] in (b"RIFF", b"RIFX", b"RF64") and head[8:] == b"WAVE":
                import soundfile

                with soundfile.SoundFile(file) as sound:
                    return Sound(sound.read(sound.frames, always_2d=True), sound.samplerate, sound.subtype)
            if not head.startswith((b"\x93NUMPY", b"PK")):
                raise Refusal(f"{path} is {'not a NumPy or WAV file' if head else 'empty'}", _SAVE)
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else {name: np.asarray(loaded[name]) for name in loaded}
    except OSError as error:
        raise Refusal(f"cannot read {path} ({error.strerror or error})", "Check the path of the data.") from None
    except (ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = getattr(error, "error_string", error)
        raise Refusal(f"cannot read {path} ({str(reason).rstrip('.')})", _SAVE) from None


def npy_bytes(array: Array) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """`np.savez` takes names as keywords, so it cannot store an output called "file"."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), npy_bytes(array))
    return buffer.getvalue()


def wav_bytes(sound: Sound) -> bytes:
    """An integer encoding clips at full scale."""
    import soundfile

    encoding = sound.encoding if sound.encoding in _LOSSLESS else "PCM_16"
    soundfile.write(buffer := io.BytesIO(), sound.samples, sound.rate, encoding, format="WAV")
    return buffer.getvalue()
