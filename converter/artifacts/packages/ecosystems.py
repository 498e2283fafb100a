"""What each ecosystem asks of a library. Most of it is in the folder of its name under templates/."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from codegen.targets.description import Target
from converter.artifacts.packages import cmsis
from converter.artifacts.packages.library import Files, Library, Values, filled, filled_folder

# A board with Arduino's framework for PlatformIO's example, by chip or else by target. Any other runs on the desktop.
_PLATFORMIO_BOARDS = {
    "arduino-nano-33-ble": ("nordicnrf52", "nano33ble"),
    "arduino-portenta-h7": ("ststm32", "portenta_h7_m7"),
    "esp32s3": ("espressif32", "esp32-s3-devkitc-1"),
    "nrf52840": ("nordicnrf52", "nrf52840_dk_adafruit"),
    "raspberry-pi-pico": ("raspberrypi", "pico"),
    "rp2040": ("raspberrypi", "pico"),
    "cortex-m0": ("ststm32", "nucleo_f091rc"),
    "cortex-m0plus": ("ststm32", "nucleo_g071rb"),
    "cortex-m3": ("ststm32", "nucleo_f103rb"),
    "cortex-m4": ("ststm32", "nucleo_f446re"),
    "cortex-m7": ("ststm32", "nucleo_h743zi"),
    "cortex-m33": ("ststm32", "nucleo_u575zi_q"),
    "rv32imc": ("espressif32", "esp32-c3-devkitm-1"),
    "xtensa": ("espressif32", "esp32dev"),
    "xtensa-nofpu": ("espressif32", "esp32-s2-saola-1"),
}


@dataclass(frozen=True)
class Ecosystem:
    title: str
    example: str
    """Its folder."""
    scaffold: Callable[[Library, Values], Files]
    builds_for: Callable[[Target], bool]
    suggested: str
    """Targets to name in a message."""
    headers: tuple[str, ...] = ()
    """Its own, in lower case, that NAME.h must not hide."""
    preamble: Callable[[Library], list[str]] = lambda library: []
    """Templates for the start of NAME.c, for what its manifest cannot say."""
    archive_name: Callable[[Library], str] | None = None


def _is(*architectures: str) -> Callable[[Target], bool]:
    return lambda target: target.triple.startswith(architectures)


def _printing(values: Values) -> Values:
    """For examples that have printf."""
    return {**values, "show": filled("show.c", values).rstrip()}


def _arduino(library: Library, values: Values) -> Files:
    values = {**values, "library": library.name[:63], "sketch": filled("sketch.cpp", values).rstrip()}
    return filled_folder("arduino", values) | library.linked_in("examples/Basic")


def _arduino_preamble(library: Library) -> list[str]:
    return ["wide_int.c", *["optimize.c"] * (library.optimization != "-Os")]


def _platformio(library: Library, values: Values) -> Files:
    target = library.program.target
    manifest = {
        "name": re.sub("_+", "-", library.name.lower())[:50].rstrip("-"),
        "version": library.version,
        "description": library.description,
        "keywords": ["machine learning", "inference"],
        "frameworks": "*",
        "platforms": "*",
        "headers": [f"{library.name}.h"],
        # A board's platform chooses the processor's flags. On an operating system, nothing else does.
        "build": {"flags": [library.optimization, *(() if target.bare_metal else (*target.cflags, "-lm"))]},
    }
    files = {"library.json": (json.dumps(manifest, indent=2) + "\n").encode()} | library.linked_in("examples/basic/src")
    if not (
        board := _PLATFORMIO_BOARDS.get(target.chip) or _PLATFORMIO_BOARDS.get(target.name.removesuffix("-softfp"))
    ):
        return files | filled_folder("platformio-native", _printing(values))
    values = {**values, "platform": board[0], "board": board[1], "sketch": filled("sketch.cpp", values).rstrip()}
    return files | filled_folder("platformio", values)


def _zephyr(library: Library, values: Values) -> Files:
    """Zephyr leaves the FPU off unless something asks for it. Helium's integer vectors need it too."""
    program = library.program
    needs_fpu = program.target.lanes > 1 or any(site.is_float for site in program.sites)
    fpu = "\n\timply FPU" * (program.target.has_fpu and needs_fpu)
    values = {**_printing(values), "fpu": fpu, "module": json.dumps(f"{library.name}_model")}
    return filled_folder("zephyr", values) | library.linked_in("samples/basic")


def _esp_idf(library: Library, values: Values) -> Files:
    chip = library.program.target.chip
    settings = f'CONFIG_IDF_TARGET="{chip}"\n' * chip.startswith("esp32")
    if library.program.weight_bytes > 700_000:  # the default partition holds 1 MB, with the SDK's own code
        settings += "CONFIG_PARTITION_TABLE_SINGLE_APP_LARGE=y\n"
    files = filled_folder("esp-idf", {**_printing(values), "settings": settings})
    return files | library.linked_in("examples/basic/main")


def _pico_sdk(library: Library, values: Values) -> Files:
    target = library.program.target
    cores = "riscv" if _is("riscv")(target) else "arm-s" if _is("thumbv8")(target) else ""
    # Without this, the platform is that of the board, which by default has an RP2040.
    platform = f'set(PICO_PLATFORM rp2350-{cores} CACHE STRING "The chip and its cores")\n' if cores else ""
    return filled_folder("pico-sdk", {**_printing(values), "platform": platform}) | library.linked_in("examples/basic")


def _cmsis_pack(library: Library, values: Values) -> Files:
    examples = {f"examples/{library.name}_example.c": filled("cmsis_example.c", _printing(values)).encode()}
    examples |= library.linked_in("examples")
    return cmsis.description(library, list(examples)) | examples


def _is_no_wasm(target: Target) -> bool:
    return not _is("wasm")(target)


def _is_in_a_pico(target: Target) -> bool:
    if target.chip:
        return target.chip.startswith(("rp2", "raspberry-pi-pico"))
    return _is("thumbv6m", "thumbv8m.main")(target) or (_is("riscv32")(target) and not target.has_fpu)


def _is_in_an_esp32(target: Target) -> bool:
    return target.chip.startswith("esp32") if target.chip else _is("xtensa", "riscv32")(target)


_ANY = "your chip or its core, such as nrf52840, esp32s3 or cortex-m4"
ECOSYSTEMS = {
    "arduino": Ecosystem(
        "Arduino",
        "examples/Basic",
        _arduino,
        _is("thumb", "riscv32", "xtensa"),
        _ANY,
        ("arduino", "pins_arduino", "variant", "print", "stream", "spi", "wire"),
        _arduino_preamble,
    ),
    "platformio": Ecosystem(
        "PlatformIO", "examples/basic", _platformio, _is_no_wasm, _ANY, ("arduino",), lambda library: ["wide_int.c"]
    ),
    "zephyr": Ecosystem("Zephyr", "samples/basic", _zephyr, _is_no_wasm, _ANY, ("soc", "autoconf", "version")),
    "esp-idf": Ecosystem(
        "ESP-IDF", "examples/basic", _esp_idf, _is_in_an_esp32, "a chip such as esp32s3", ("sdkconfig",)
    ),
    "pico-sdk": Ecosystem(
        "the Pico SDK", "examples/basic", _pico_sdk, _is_in_a_pico, "rp2040, rp2350 or rp2350-riscv", ("pico",)
    ),
    "cmsis-pack": Ecosystem(
        "CMSIS-Pack",
        "examples",
        _cmsis_pack,
        _is("thumb", "armv7"),
        "an Arm chip or core, such as stm32h7 or cortex-m55",
        ("rte_components",),
        archive_name=cmsis.archive_name,
    ),
}
