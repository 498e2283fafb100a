/* The arithmetic that Debian's libgcc leaves out, because the ESP8266 has it in ROM. Written to be plain, not fast. */
typedef union { float value; uint32_t bits; } single;
#define SIGN 0x80000000u
#define INFINITE 0x7F800000u
#define NOT_A_NUMBER 0x7FC00000u

uint64_t __umulsidi3(uint32_t a, uint32_t b) {
    uint32_t a0 = a & 0xFFFF, a1 = a >> 16, b0 = b & 0xFFFF, b1 = b >> 16;
    return ((uint64_t)(a1 * b1) << 32) + (((uint64_t)(a0 * b1) + a1 * b0) << 16) + a0 * b0;
}
uint64_t __muldi3(uint64_t a, uint64_t b) {
    uint32_t across = (uint32_t)a * (uint32_t)(b >> 32) + (uint32_t)(a >> 32) * (uint32_t)b;
    return __umulsidi3(a, b) + ((uint64_t)across << 32);
}

uint64_t __udivdi3(uint64_t a, uint64_t b) {
    uint64_t quotient = 0, bit = 1;
    for (; b && b < a && !(b >> 63); b <<= 1) bit <<= 1;
    for (; bit; b >>= 1, bit >>= 1)
        if (a >= b) a -= b, quotient |= bit;
    return quotient;
}
int64_t __divdi3(int64_t a, int64_t b) {
    uint64_t quotient = __udivdi3(a < 0 ? -(uint64_t)a : a, b < 0 ? -(uint64_t)b : b);
    return (a < 0) != (b < 0) ? -quotient : quotient;
}
uint64_t __umoddi3(uint64_t a, uint64_t b) { return a - __udivdi3(a, b) * b; }
uint32_t __udivsi3(uint32_t a, uint32_t b) { return __udivdi3(a, b); }
uint32_t __umodsi3(uint32_t a, uint32_t b) { return a - __udivsi3(a, b) * b; }
int32_t __divsi3(int32_t a, int32_t b) { return __divdi3(a, b); }

/* A finite float is its digits times 2 ** (its exponent - 150). */
INLINE int exponent_of(uint32_t bits) { return bits & INFINITE ? bits >> 23 & 0xFF : 1; }
INLINE uint32_t digits_of(uint32_t bits) { return (bits & 0x7FFFFF) | (bits & INFINITE ? 1u << 23 : 0); }

/* The float nearest to such a number, with ties to even. The digits are below 2 ** 62. */
static float nearest_float(uint32_t sign, uint64_t digits, int exponent) {
    int excess = digits ? 40 - __builtin_clzll(digits) : 0;
    if (exponent + excess < 1) excess = 1 - exponent;
    if (!digits || excess > 62) return (single){.bits = sign}.value;
    if (exponent + excess > 254) return (single){.bits = sign | INFINITE}.value;
    if (excess > 0) digits = (digits + (1ull << (excess - 1)) - 1 + (digits >> excess & 1)) >> excess;
    else digits <<= -excess;
    return (single){.bits = sign | (((uint32_t)(exponent + excess - 1) << 23) + (uint32_t)digits)}.value;
}

float __floatsisf(int32_t a) { return nearest_float(a & SIGN, a < 0 ? -(uint32_t)a : (uint32_t)a, 150); }
float __floatunsisf(uint32_t a) { return nearest_float(0, a, 150); }
uint32_t __fixunssfsi(float a) { return (int64_t)a; }

float __addsf3(float x, float y) {
    uint32_t a = (single){x}.bits, b = (single){y}.bits, larger = a << 1 < b << 1 ? b : a, smaller = a ^ b ^ larger;
    if ((larger & INFINITE) == INFINITE) return (single){.bits = (a ^ b) == SIGN ? NOT_A_NUMBER : larger}.value;
    int gap = exponent_of(larger) - exponent_of(smaller);
    if (gap > 30) return (single){.bits = larger}.value;
    uint64_t big = (uint64_t)digits_of(larger) << gap;
    uint64_t sum = (a ^ b) & SIGN ? big - digits_of(smaller) : big + digits_of(smaller);
    return nearest_float((sum ? larger : a & b) & SIGN, sum, exponent_of(smaller));
}
float __subsf3(float x, float y) { return __addsf3(x, (single){.bits = (single){y}.bits ^ SIGN}.value); }

float __mulsf3(float x, float y) {
    uint32_t a = (single){x}.bits, b = (single){y}.bits, sign = (a ^ b) & SIGN;
    a &= ~SIGN, b &= ~SIGN;
    if (a >= INFINITE || b >= INFINITE)
        return (single){.bits = a > INFINITE || b > INFINITE || !a || !b ? NOT_A_NUMBER : sign | INFINITE}.value;
    return nearest_float(sign, __umulsidi3(digits_of(a), digits_of(b)), exponent_of(a) + exponent_of(b) - 150);
}

float __truncdfsf2(double x) {
    uint64_t bits = (union { double value; uint64_t bits; }){x}.bits, fraction = bits << 12 >> 12;
    int exponent = bits >> 52 & 0x7FF;
    if (exponent == 0x7FF && fraction) return (single){.bits = NOT_A_NUMBER}.value;
    return nearest_float(bits >> 32 & SIGN, fraction | 1ull << 52, exponent - 1075 + 150);
}
