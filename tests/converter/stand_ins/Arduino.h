#pragma once
#include <stdio.h>

#include "board.h"

struct Port {
    void begin(long) {}
    void print(const char *text) { printf("%s", text); }
    void print(int number) { printf("%d", number); }
    void println(double number, int digits) { printf("%.*f\n", digits, number); }
    operator bool() { return true; }
};
static Port Serial;
inline unsigned long millis() { return 0; }
inline unsigned long micros() { return 0; }
inline void delay(unsigned long milliseconds) { board_pause(milliseconds); }

void setup();
void loop();
int main() {
    for (setup();;) loop();
}
