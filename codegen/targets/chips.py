"""Names of chips and boards, each of which stands for a target.

The core, its floating-point unit and the float ABI are those that the vendor's own SDK builds with.
"""

_BY_TARGET = {
    "cortex-m0": "stm32f0",
    "cortex-m0plus": "rp2040 raspberry-pi-pico samd21 stm32c0 stm32g0 stm32l0 stm32u0",
    "cortex-m3": "stm32f1 stm32f2 stm32l1",
    "cortex-m4": "nrf52832 nrf52833 nrf52840 samd51 stm32f3 stm32f4 stm32g4 stm32l4 stm32wb",
    "cortex-m4-nofpu": "stm32wl",
    "cortex-m4-softfp": "arduino-nano-33-ble",
    "cortex-m7": "stm32f7 stm32h7 teensy4",
    "cortex-m7-softfp": "arduino-portenta-h7",
    "cortex-m33": "nrf5340 stm32h5 stm32l5 stm32u3 stm32u5 stm32wba",
    "cortex-m33-softfp": "rp2350 raspberry-pi-pico-2",
    "cortex-m55": "stm32n6",
    "rv32imc": "esp32c2 esp32c3",
    "rv32imac": "esp32c6 esp32h2 rp2350-riscv",
    "rv32imafc": "esp32p4",
    "xtensa": "esp32 esp32s3",
    "xtensa-nofpu": "esp32s2",
    "armv7-a-neon": "raspberry-pi-2",
    "armv8-a": "raspberry-pi-3 raspberry-pi-4 raspberry-pi-zero-2",
    "aarch64": "raspberry-pi-5",
}
CHIPS = {chip: target for target, chips in _BY_TARGET.items() for chip in chips.split()}
