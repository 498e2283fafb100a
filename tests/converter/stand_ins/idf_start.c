#include "board.h"

void app_main(void);
int main(void) { app_main(); }

unsigned sleep(unsigned seconds) {
    board_pause(seconds * 1000);
    return 0;
}
