/* The front end of ../features.py, one frame at a time. */
#ifndef LOG_MEL_H
#define LOG_MEL_H

#include <stdint.h>

enum { SAMPLE_RATE = 8000, FRAME_LENGTH = 256, FRAME_HOP = 160, BANDS = 40 };

void log_mel_init(void);
void log_mel(const int16_t samples[FRAME_LENGTH], float bands[BANDS]);

#endif
