/* Classifies spoken digits as the audio arrives: 160 samples every 20 ms, and one answer every 49 frames. */
#include "board.h"
#include "digits.h"

extern const int16_t recording[], recording_end[];

static digits_state state;
static digits_scratch scratch;

/* Stands for a microphone. Silence fills the last tick, and 0 says that the recording is over. */
static int listen(int16_t samples[DIGITS_INPUT0_SIZE]) {
    static const int16_t *next = recording;
    if (next == recording_end) return 0;
    for (int i = 0; i < DIGITS_INPUT0_SIZE; i++) samples[i] = next < recording_end ? *next++ : 0;
    return 1;
}

int main(void) {
    int16_t samples[DIGITS_INPUT0_SIZE];
    uint8_t heard;
    int32_t digit;
    float probability;

    if (digits_self_test(&state, &scratch, &heard, &digit, &probability)) {
        print("self-test failed\n");
        return 1;
    }
    print("self-test passed\n");

    digits_reset(&state);
    for (unsigned tick = 1; listen(samples); tick++) {
        digits_step(&state, &scratch, samples, &heard, &digit, &probability);
        if (!heard) continue;
        print_number(20 * tick);
        print(" ms: digit ");
        print_number((unsigned)digit);
        print(" (");
        print_number((unsigned)(100 * probability));
        print("%)\n");
    }
    return 0;
}
