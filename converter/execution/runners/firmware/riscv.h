/* Start-up code for RV32 in machine mode, on QEMU's virt board. */
INLINE uintptr_t semihost(uintptr_t operation, const void *arguments) {
    register uintptr_t a0 __asm__("a0") = operation;
    register const void *a1 __asm__("a1") = arguments;
    /* The three must be uncompressed and on one page. */
    __asm__ volatile(".balign 16\n .option push\n .option norvc\n"
                     "slli zero, zero, 31\n ebreak\n srai zero, zero, 7\n .option pop"
                     : "+r"(a0) : "r"(a1) : "memory");
    return a0;
}

#define READ_STACK_POINTER "mv %0, sp"

INLINE void start_counter(void) {}
INLINE uint32_t counter(void) { return *(volatile uint32_t *)0x0200BFF8; /* mtime */ }

__asm__(".pushsection .boot, \"ax\"\n .option push\n .option arch, +zicsr\n"
        ".global start\n"
        "start: la sp, stack_top\n la tp, thread_storage\n la t0, on_trap\n csrw mtvec, t0\n"
#ifdef __riscv_flen
        "li t0, 1 << 13\n csrs mstatus, t0\n" /* turns on the FPU */
#endif
        "tail drive\n"
        ".balign 4\n"
        "on_trap: la sp, stack_top\n csrr a0, mcause\n csrr a1, mepc\n tail fault\n"
        ".option pop\n .popsection");
