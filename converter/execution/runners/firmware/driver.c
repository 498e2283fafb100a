/* Runs a model on bare metal. It reads commands from one of the host's files and writes records to another.
 * emulated.py is the other side, and image.py writes interface.h. It calls no library, so all that is linked
 * beside it is the model's. */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define COUNT(array) (sizeof(array) / sizeof *(array))

void drive(void);
void fault(uintptr_t cause, uintptr_t address);

typedef struct { uint32_t offset, size; } span;

enum { SYS_OPEN = 1, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT = 0x20 };

#include "interface.h"
#include PORT
#ifndef NOP
#define NOP "nop"
#endif

enum { END, RESET, STEP, FLUSH, HELLO, FAULT, OVERRUN, ENDLESS, PROBE, SAVE, LOAD, SHORT_STEP };

#define POISON 0xFFFFFFFFu /* as a float it is NaN */
#define PAINT 0xC5A3E917u

#ifndef MODEL_BYTES
extern char model_start[], model_end[];
#define MODEL_BYTES (model_end - model_start)
#endif
static uintptr_t commands, records;

static uintptr_t open_file(const char *name, uintptr_t length, uintptr_t mode) {
    uintptr_t arguments[] = {(uintptr_t)name, mode, length};
    return semihost(SYS_OPEN, arguments);
}

static void transfer(uintptr_t operation, uintptr_t file, const void *data, uintptr_t size) {
    uintptr_t arguments[] = {file, (uintptr_t)data, size};
    if (size && semihost(operation, arguments)) __builtin_trap();
}

/* In a trace, a span runs from the first of these to the second. So both must keep their names and their calls. */
__attribute__((noipa)) static void tosa_begin_span(void) {}

__attribute__((noipa)) static void tosa_record(uint32_t kind, uint32_t a, uint32_t b, uint32_t c) {
    uint32_t words[] = {kind, a, b, c};
    transfer(SYS_WRITE, records, words, sizeof words);
}

static void finish(uint32_t kind, uint32_t a, uint32_t b) {
    static const uintptr_t success[] = {0x20026, 0};
    tosa_record(kind, a, b, 0);
    for (;;) semihost(SYS_EXIT, success);
}

void fault(uintptr_t cause, uintptr_t address) { finish(FAULT, cause, address); }

/* Only code that is being profiled calls these, around each kernel. */
static uint32_t probe_start;
void tosa_probe_begin(void) {
    tosa_begin_span();
    probe_start = counter();
}
void tosa_probe_end(int32_t site) { tosa_record(PROBE, site, counter() - probe_start, 0); }

static void poison_from(uint32_t offset) {
    for (uint32_t i = offset / 4; i < COUNT(memory); i++) memory[i] = POISON;
}

static void check_guards(void) {
    for (uint32_t i = 0; i < COUNT(buffers); i++) {
        const uint8_t *first = AT(buffers[i].offset), *end = first + buffers[i].size;
        for (int j = 0; j < GUARD_BYTES; j++)
            if ((first[-1 - j] & end[j]) != 0xFF) finish(OVERRUN, i, 0);
    }
}

/* One function for each call, so that no choice is made between the two readings of the counter. */
#define TIMED(name, call)                                                   \
    __attribute__((noinline)) static uint32_t name(uint32_t *elapsed, uint32_t *stack) { \
        volatile uint32_t *top, *word;                                      \
        __asm__ volatile(READ_STACK_POINTER : "=r"(top));                   \
        for (word = top - *stack / 4; word < top; word++) *word = PAINT;    \
        uint32_t before = counter(), present = (call);                      \
        *elapsed = counter() - before;                                      \
        for (word = top - *stack / 4; word < top && *word == PAINT;) word++; \
        *stack = 4 * (top - word);                                          \
        return present;                                                     \
    }
__attribute__((noinline)) static void yardstick(void) { __asm__ volatile(".rept 2000\n" NOP "\n .endr"); }
TIMED(yardstick_timed, (yardstick(), 0))
TIMED(nothing_timed, 0)
TIMED(reset_timed, (CALL_RESET, 0))
TIMED(step_timed, CALL_STEP)
#ifndef CALL_STEP_FRAMES
#define CALL_STEP_FRAMES(count) (__builtin_trap(), 0)
#endif
static int32_t short_count;
TIMED(short_step_timed, CALL_STEP_FRAMES(short_count))
TIMED(flush_timed, CALL_FLUSH)

static uint32_t call(uint32_t kind, uint32_t stack) {
    uint32_t elapsed;
    uint32_t (*timed)(uint32_t *, uint32_t *) = kind == RESET ? reset_timed : kind == STEP ? step_timed : flush_timed;
    if (kind == SHORT_STEP) { /* recorded as any other step */
        transfer(SYS_READ, commands, &short_count, sizeof short_count);
        timed = short_step_timed;
        kind = STEP;
    }
    poison_from(buffers[1].offset); /* all but the state */
    for (uint32_t i = FIRST_INPUT; kind == STEP && i < FIRST_OUTPUT; i++)
        transfer(SYS_READ, commands, AT(buffers[i].offset), buffers[i].size);
    tosa_begin_span();
    uint32_t present = timed(&elapsed, &stack);
    check_guards();
    tosa_record(kind, present, elapsed, stack);
    for (uint32_t i = FIRST_OUTPUT; i < COUNT(buffers); i++) {
        if (!(present >> (i - FIRST_OUTPUT) & 1)) continue;
        uint32_t frames = CALL_FRAMES(i - FIRST_OUTPUT);
        transfer(SYS_WRITE, records, &frames, sizeof frames);
        transfer(SYS_WRITE, records, AT(buffers[i].offset), buffers[i].size);
    }
    return present;
}

void drive(void) {
    uint32_t kind, elapsed, known, no_stack = 0, limits[2]; /* bytes of stack to watch, and calls of flush to allow */
    commands = open_file("commands", 8, 1);
    records = open_file("records", 7, 5);
    transfer(SYS_READ, commands, limits, sizeof limits);
    start_counter();
    nothing_timed(&elapsed, &no_stack);
    yardstick_timed(&known, &no_stack);
    tosa_record(HELLO, MODEL_BYTES, elapsed, known);
    poison_from(0);
    for (;;) {
        transfer(SYS_READ, commands, &kind, sizeof kind);
        if (kind == END) finish(END, 0, 0);
        if (kind == SAVE) {
            tosa_record(SAVE, 0, 0, 0);
            transfer(SYS_WRITE, records, AT(buffers[0].offset), buffers[0].size);
        } else if (kind == LOAD) {
            transfer(SYS_READ, commands, AT(buffers[0].offset), buffers[0].size);
        } else {
            for (uint32_t calls = 0; call(kind, limits[0]) && kind == FLUSH;)
                if (++calls > limits[1]) finish(ENDLESS, calls, 0);
        }
    }
}
