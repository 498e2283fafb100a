/* For a toolchain with no C library for bare metal. A word at a time where the addresses allow. */
#include <stddef.h>
#include <stdint.h>

typedef uintptr_t __attribute__((may_alias)) word;

void *memcpy(void *to, const void *from, size_t size) {
    char *out = to;
    const char *in = from, *end = in + size;
    if (((uintptr_t)out | (uintptr_t)in) % sizeof(word) == 0)
        for (const char *last = end - size % sizeof(word); in != last; in += sizeof(word), out += sizeof(word))
            *(word *)out = *(const word *)in;
    while (in != end) *out++ = *in++;
    return to;
}

void *memmove(void *to, const void *from, size_t size) {
    if ((uintptr_t)to - (uintptr_t)from >= size) return memcpy(to, from, size); /* which copies forwards */
    while (size--) ((char *)to)[size] = ((const char *)from)[size];
    return to;
}

void *memset(void *to, int value, size_t size) {
    char *out = to, *end = out + size;
    if ((uintptr_t)out % sizeof(word) == 0)
        for (char *last = end - size % sizeof(word); out != last; out += sizeof(word))
            *(word *)out = (word)-1 / 0xFF * (uint8_t)value;
    while (out != end) *out++ = (char)value;
    return to;
}
