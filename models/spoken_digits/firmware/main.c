/* Classifies spoken digits as the audio arrives: one frame every 20 ms, and one answer every 49 frames. */
#include <math.h>

#include "board.h"
#include "digits.h"
#include "log_mel.h"

extern const int16_t recording[], recording_end[];

static digits_state state;
static digits_scratch scratch;

static int8_t quantized(float value) {
    long level = lrintf(value / DIGITS_INPUT0_SCALE) + DIGITS_INPUT0_ZERO_POINT;
    return (int8_t)(level < INT8_MIN ? INT8_MIN : level > INT8_MAX ? INT8_MAX : level);
}

static void report(unsigned frame, const int8_t *scores) {
    unsigned best = 0;
    for (unsigned digit = 1; digit < DIGITS_OUTPUT0_SIZE; digit++)
        if (scores[digit] > scores[best]) best = digit;
    print("frame ");
    print_number(frame);
    print(": digit ");
    print_number(best);
    print(" (");
    print_number((unsigned)(100 * DIGITS_OUTPUT0_SCALE * (scores[best] - DIGITS_OUTPUT0_ZERO_POINT)));
    print("%)\n");
}

int main(void) {
    float bands[BANDS];
    int8_t features[DIGITS_INPUT0_SIZE], scores[DIGITS_OUTPUT0_SIZE];

    if (digits_self_test(&state, &scratch, scores)) {
        print("self-test failed\n");
        return 1;
    }
    print("self-test passed\n");

    log_mel_init();
    digits_reset(&state);
    unsigned frame = 1;
    for (const int16_t *samples = recording; recording_end - samples >= FRAME_LENGTH; samples += FRAME_HOP, frame++) {
        log_mel(samples, bands);
        for (int band = 0; band < BANDS; band++) features[band] = quantized(bands[band]);
        if (digits_step(&state, &scratch, features, scores) & 1) report(frame, scores);
    }
    return 0;
}
