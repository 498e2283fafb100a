/* Start-up code for an Xtensa LX106, on QEMU's sim board. Its calls to the host are not Arm's, so they are translated. */
#include "lx106_rom.h"

INLINE uintptr_t simcall(uintptr_t operation, uintptr_t first, uintptr_t second, uintptr_t third) {
    register uintptr_t a2 __asm__("a2") = operation, a3 __asm__("a3") = first;
    register uintptr_t a4 __asm__("a4") = second, a5 __asm__("a5") = third;
    __asm__ volatile(".byte 0, 0x51, 0" : "+r"(a2), "+r"(a3) : "r"(a4), "r"(a5) : "memory"); /* SIMCALL */
    return a2;
}

INLINE uintptr_t semihost(uintptr_t operation, const uintptr_t *arguments) {
    if (operation == SYS_EXIT) return simcall(1, 0, 0, 0);
    if (operation == SYS_OPEN) return simcall(5, arguments[0], arguments[1] > 1 /* for writing */, 0);
    return arguments[2] - simcall(operation == SYS_READ ? 3 : 4, arguments[0], arguments[1], arguments[2]);
}

#define READ_STACK_POINTER "mov %0, sp"

INLINE void start_counter(void) {}
INLINE uint32_t counter(void) {
    uint32_t count;
    __asm__ volatile("rsr %0, ccount" : "=r"(count) : : "memory");
    return count;
}

/* Every vector in the first 128 bytes slides down to the same report. */
__asm__(".pushsection .boot, \"ax\"\n"
        ".global start\n"
        "start: j begin\n .literal_position\n .balign 4\n"
        "begin: movi sp, stack_top\n movi a2, vectors\n wsr a2, vecbase\n"
        "movi a2, 0\n wsr a2, ps\n rsync\n movi a0, drive\n jx a0\n"
        "on_exception: movi sp, stack_top\n rsr a2, exccause\n rsr a3, epc1\n movi a0, fault\n jx a0\n"
        ".balign 1024\n"
        "vectors: .rept 64\n nop.n\n .endr\n j on_exception\n"
        ".popsection");
