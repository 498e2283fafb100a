/* Start-up code for Armv7-A in supervisor mode, on QEMU's virt board. */
INLINE uintptr_t semihost(uintptr_t operation, const void *arguments) {
    register uintptr_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("svc 0x123456" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

#define READ_STACK_POINTER "mov %0, sp"

INLINE void start_counter(void) {}
INLINE uint32_t counter(void) {
    uint32_t low, high;
    __asm__ volatile("mrrc p15, 1, %0, %1, c14" : "=r"(low), "=r"(high) : : "memory");
    return low;
}

/* Unaligned accesses need normal memory, and so the MMU: one block maps the second gigabyte to itself. */
__attribute__((aligned(4096), used)) static const uint64_t page_table[4] = {0, 0x40000000 | 0x701};

__asm__(".pushsection .boot, \"ax\"\n"
        ".global start\n"
        "start: ldr sp, =stack_top\n"
        "adr r0, vectors\n mcr p15, 0, r0, c12, c0, 0\n"
        "mov r0, #0xf << 20\n mcr p15, 0, r0, c1, c0, 2\n isb\n" /* turns on floats and NEON */
        "mov r0, #1 << 30\n vmsr fpexc, r0\n"
        "mov r0, #0xff\n mcr p15, 0, r0, c10, c2, 0\n"
        "ldr r0, =0x80003500\n mcr p15, 0, r0, c2, c0, 2\n" /* long descriptors, cached, one table */
        "ldr r0, =page_table\n mov r1, #0\n mcrr p15, 0, r0, r1, c2\n isb\n"
        "mrc p15, 0, r0, c1, c0, 0\n orr r0, r0, #1\n mcr p15, 0, r0, c1, c0, 0\n isb\n"
        "b drive\n"
        ".balign 32\n"
        "vectors: .rept 8\n nop\n .endr\n"
        "ldr sp, =stack_top\n mrs r0, cpsr\n and r0, r0, #31\n mov r1, lr\n b fault\n .ltorg\n" /* the cause is the mode */
        ".popsection");
