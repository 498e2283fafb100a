/* Start-up code for every Cortex-M. */
#define REGISTER(address) (*(volatile uint32_t *)(address))

INLINE uintptr_t semihost(uintptr_t operation, const void *arguments) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

#define READ_STACK_POINTER "mov %0, sp"

#ifdef FPGA_COUNTER
INLINE void start_counter(void) {}
INLINE uint32_t counter(void) { return REGISTER(FPGA_COUNTER); }
#else /* the nRF51's first timer */
INLINE void start_counter(void) {
    REGISTER(0x40008508) = 3; /* 32 bits */
    REGISTER(0x40008510) = 0; /* no prescaler */
    REGISTER(0x40008000) = 1;
}
INLINE uint32_t counter(void) {
    REGISTER(0x40008040) = 1; /* capture */
    return REGISTER(0x40008540);
}
#endif

void start(void) {
#ifdef __ARM_FP
    REGISTER(0xE000ED88) |= 0xFu << 20; /* turns on the FPU and Helium */
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
#if __ARM_ARCH == 8 && __ARM_ARCH_ISA_THUMB == 1
    REGISTER(0xE000ED14) |= 1u << 3; /* a Cortex-M33 then traps unaligned accesses, as the Cortex-M23 does */
#endif
    drive();
}

__attribute__((used)) static void report_exception(const uint32_t *frame) {
#if __ARM_ARCH_ISA_THUMB == 1
    fault(0, frame[6]); /* no status register */
#else
    fault(REGISTER(0xE000ED28), frame[6]);
#endif
}

__attribute__((naked)) static void on_exception(void) { __asm__("mov r0, sp\n bl report_exception"); }

/* The other faults are off, and so arrive as the hard fault. */
extern char stack_top[];
__attribute__((section(".boot"), used)) static const void *const vectors[] = {
    stack_top, start, on_exception, on_exception,
};
