#ifndef BOARD_H
#define BOARD_H

void print(const char *text);
void print_number(unsigned number);

#endif
