/* The boot code where the processor looks for it, and all else in one memory. QEMU loads each part in place. */
ENTRY(start)
MEMORY {
    BOOT : ORIGIN = BOOT_ORIGIN, LENGTH = 16K
    MAIN : ORIGIN = MAIN_ORIGIN, LENGTH = MAIN_SIZE
}
SECTIONS {
    .boot : { KEEP(*(.boot)) } > BOOT
    .driver : { *driver.o(.literal* .text* .rodata* .srodata*) } > MAIN
    /* What the model adds to a firmware: itself, and the library functions that it calls. */
    .model : ALIGN(64) {
        model_start = .;
        *(.literal* .text* .rodata* .srodata*)
        model_end = .;
    } > MAIN
    .ARM.exidx : { *(.ARM.exidx*) } > MAIN
    /* A page of its own, because QEMU is slow to write beside code. */
    .data : ALIGN(4096) { *(.data* .sdata* .got*) } > MAIN
    .tbss : { *(.tbss*) } > MAIN
    .bss (NOLOAD) : {
        *(.sbss* .bss* COMMON)
        . = ALIGN(64) + STACK_SIZE;
        stack_top = .;
        thread_storage = .; /* for libm's errno */
        . += 256;
    } > MAIN
    /DISCARD/ : { *(.eh_frame* .note*) }
}
