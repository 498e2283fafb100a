/* Start-up code and a console for the MPS2 AN386. This file and board.ld are all that knows the board. */
#include "board.h"

#include <stdint.h>
#include <string.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define CPACR REGISTER(0xE000ED88)
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_DIVIDER REGISTER(0x40004010)

enum { FPU_ACCESS = 0xF << 20, UART_SENDS = 1, UART_FULL = 1, CLOCK_HZ = 25000000, BAUD = 115200 };
enum { SEMIHOSTING_EXIT = 0x18, EXIT_DONE = 0x20026, EXIT_ERROR = 0x20023 };

extern char stack_top[], data_image[], data_start[], data_end[], bss_start[], bss_end[];
int main(void);

void print(const char *text) {
    for (; *text; text++) {
        while (UART_STATE & UART_FULL) {}
        UART_DATA = (uint8_t)*text;
    }
}

void print_number(unsigned number) {
    char text[11] = {0}, *first = text + 10;
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    print(first);
}

/* Asks QEMU, or a debugger, to end the run. */
static void stop(int status) {
    register uint32_t request __asm__("r0") = SEMIHOSTING_EXIT;
    register uint32_t reason __asm__("r1") = status ? EXIT_ERROR : EXIT_DONE;
    __asm__ volatile("bkpt 0xAB" : : "r"(request), "r"(reason) : "memory");
    for (;;) {}
}

void on_reset(void) {
    CPACR |= FPU_ACCESS;
    __asm__ volatile("dsb\n isb" : : : "memory");
    memcpy(data_start, data_image, (uintptr_t)data_end - (uintptr_t)data_start);
    memset(bss_start, 0, (uintptr_t)bss_end - (uintptr_t)bss_start);
    UART_DIVIDER = CLOCK_HZ / BAUD;
    UART_CONTROL = UART_SENDS;
    stop(main());
}

static void on_fault(void) {
    print("fault\n");
    stop(1);
}

/* Reset, NMI and hard fault. No other exception is enabled. */
__attribute__((used, section(".vectors"))) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {on_reset, on_fault, on_fault}};
