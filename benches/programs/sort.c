/* Branches: each row is sorted by insertion, and then searched by bisection. */
#include <stdio.h>
#include <stdlib.h>

/* Multiplies the size of a launch. */
#ifndef SCALE
#define SCALE 1
#endif

int main(void) {
  const int rows = 8000 * SCALE, length = 400;
  unsigned *keys = malloc(rows * length * sizeof *keys), state = 1;
  long found = 0;
  for (int i = 0; i < rows * length; i++) keys[i] = (state = state * 1664525 + 1013904223) >> 22;
#pragma omp target teams distribute parallel for map(tofrom : keys[0:rows * length]) reduction(+ : found)
  for (int r = 0; r < rows; r++) {
    unsigned *row = keys + r * length;
    for (int i = 1; i < length; i++) {
      unsigned key = row[i];
      int j = i;
      for (; j > 0 && row[j - 1] > key; j--) row[j] = row[j - 1];
      row[j] = key;
    }
    for (unsigned wanted = 0; wanted < 1024; wanted++) {
      int low = 0, high = length;
      while (low < high) {
        int middle = (low + high) / 2;
        if (row[middle] == wanted) { found++; break; }
        if (row[middle] < wanted) low = middle + 1; else high = middle;
      }
    }
  }
  printf("result=%ld\n", found);
}
