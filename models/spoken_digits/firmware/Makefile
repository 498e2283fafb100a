# Builds the example for Arm's MPS2 AN386 board, a Cortex-M4, and runs it under QEMU.
BUILD ?= build
TOSA_CONVERT ?= tosa-convert
CC := arm-none-eabi-gcc
CFLAGS := -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2 -Wall -Wextra -ffunction-sections
LDFLAGS := -nostartfiles --specs=nano.specs -T board.ld -Wl,--gc-sections
OPTIONS := --target cortex-m4 --max-ram 6K --max-flash 72K --self-test

$(if $(shell command -v $(CC)),,$(error $(CC) is missing: install gcc-arm-none-eabi and libnewlib-arm-none-eabi))

include $(shell $(TOSA_CONVERT) --make-rules)
$(eval $(call tosa_convert,digits,digits.lus,$(BUILD),$(OPTIONS)))

.PHONY: run
run: $(BUILD)/digits.elf
	$(if $(shell command -v qemu-system-arm),,$(error qemu-system-arm is missing: install the package of that name))
	qemu-system-arm -M mps2-an386 -display none -monitor none -nic user,restrict=on -serial stdio -semihosting -kernel $< </dev/null

SOURCES := main.c board.c recording.S $(digits_SOURCES)
$(BUILD)/digits.elf: $(SOURCES) $(digits_HEADER) board.h board.ld digits.wav
	$(CC) $(CFLAGS) -I$(BUILD) $(SOURCES) $(LDFLAGS) -o $@
	arm-none-eabi-size $@
