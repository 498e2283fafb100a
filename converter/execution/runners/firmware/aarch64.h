/* Start-up code for AArch64 at EL1, on QEMU's virt board. */
INLINE uintptr_t semihost(uintptr_t operation, const void *arguments) {
    register uintptr_t x0 __asm__("x0") = operation;
    register const void *x1 __asm__("x1") = arguments;
    __asm__ volatile("hlt 0xf000" : "+r"(x0) : "r"(x1) : "memory");
    return x0;
}

#define READ_STACK_POINTER "mov %0, sp"

INLINE void start_counter(void) {}
INLINE uint32_t counter(void) {
    uint64_t count;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(count) : : "memory");
    return (uint32_t)count;
}

/* Unaligned accesses need normal memory, and so the MMU: one block maps the second gigabyte to itself. */
__attribute__((aligned(4096), used)) static const uint64_t page_table[4] = {0, 0x40000000 | 0x701};

/* What glibc's libm takes from the rest of glibc. */
__thread int errno;
uintptr_t __stack_chk_guard;
void __stack_chk_fail(void) { __builtin_trap(); }

__asm__(".pushsection .boot, \"ax\"\n"
        ".global start\n"
        "start: ldr x0, =stack_top\n mov sp, x0\n ldr x0, =thread_storage\n msr tpidr_el0, x0\n"
        "adr x0, vectors\n msr vbar_el1, x0\n"
        "mov x0, 3 << 20\n msr cpacr_el1, x0\n" /* turns on floats and NEON */
        "mov x0, 0xff\n msr mair_el1, x0\n"
        "ldr x0, =0x803520\n msr tcr_el1, x0\n" /* 32-bit addresses, cached, one table */
        "ldr x0, =page_table\n msr ttbr0_el1, x0\n isb\n"
        "mrs x0, sctlr_el1\n orr x0, x0, 1\n msr sctlr_el1, x0\n isb\n"
        "b drive\n .ltorg\n"
        ".balign 2048\n"
        "vectors: .skip 0x200\n"
        "ldr x0, =stack_top\n mov sp, x0\n mrs x0, esr_el1\n mrs x1, elr_el1\n b fault\n .ltorg\n"
        ".popsection");
