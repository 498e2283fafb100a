/* What the stand-ins for all SDKs share. Time stands still, and the pause after an example's first outputs ends it. */
#pragma once
#include <stdint.h>
#include <stdlib.h>

static inline void board_pause(unsigned milliseconds) {
    if (milliseconds == 1000) exit(0);
}
