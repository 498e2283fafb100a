#include "log_mel.h"

#include <math.h>

static float cosines[FRAME_LENGTH];
static float edges[BANDS + 2]; /* of the triangles, in FFT bins */
static float real[FRAME_LENGTH], imaginary[FRAME_LENGTH];

void log_mel_init(void) {
    for (int i = 0; i < FRAME_LENGTH; i++) cosines[i] = cosf(6.2831853f * i / FRAME_LENGTH);
    float low = logf(1 + 60 / 700.0f), high = logf(1 + 3800 / 700.0f);
    for (int i = 0; i < BANDS + 2; i++)
        edges[i] = 700 * (expf(low + (high - low) * i / (BANDS + 1)) - 1) * FRAME_LENGTH / SAMPLE_RATE;
}

static int bits_reversed(int index) {
    int reversed = 0;
    for (int bit = 1; bit < FRAME_LENGTH; bit *= 2) reversed = 2 * reversed + !!(index & bit);
    return reversed;
}

/* In place, from bit-reversed order. */
static void fft(void) {
    for (int half = 1; half < FRAME_LENGTH; half *= 2)
        for (int k = 0; k < half; k++) {
            int angle = k * FRAME_LENGTH / (2 * half);
            float cosine = cosines[angle], minus_sine = cosines[angle + FRAME_LENGTH / 4];
            for (int a = k, b = k + half; a < FRAME_LENGTH; a += 2 * half, b += 2 * half) {
                float x = real[b] * cosine - imaginary[b] * minus_sine;
                float y = real[b] * minus_sine + imaginary[b] * cosine;
                real[b] = real[a] - x;
                imaginary[b] = imaginary[a] - y;
                real[a] += x;
                imaginary[a] += y;
            }
        }
}

void log_mel(const int16_t samples[FRAME_LENGTH], float bands[BANDS]) {
    for (int i = 0; i < FRAME_LENGTH; i++) {
        real[bits_reversed(i)] = samples[i] / 32768.0f * (1 - cosines[i]) / 2;
        imaginary[i] = 0;
    }
    fft();
    for (int band = 0; band < BANDS; band++) {
        float left = edges[band], top = edges[band + 1], right = edges[band + 2], sum = 0;
        for (int bin = (int)left + 1; bin < right; bin++) {
            float height = bin < top ? (bin - left) / (top - left) : (right - bin) / (right - top);
            sum += height * (real[bin] * real[bin] + imaginary[bin] * imaginary[bin]);
        }
        bands[band] = (logf(sum + 1e-5f) + 6) / 4;
    }
}
