/* OpenACC, a short inner `vector` loop: a banded sparse matrix with rows of 10 to 40 entries, times a vector. */
#include <stdio.h>
#include <stdlib.h>

/* Multiplies the size of a launch. */
#ifndef SCALE
#define SCALE 1
#endif

int main(void) {
  const int rows = 100000 * SCALE, most = 40 * rows;
  int *start = malloc((rows + 1) * sizeof *start), *column = malloc(most * sizeof *column), used = 0;
  double *value = malloc(most * sizeof *value), *x = malloc(rows * sizeof *x), *y = calloc(rows, sizeof *y), total = 0;
  unsigned state = 1;
  for (int i = 0; i < rows; i++) {
    start[i] = used;
    x[i] = i % 9;
    state = state * 1664525 + 1013904223;
    int length = 10 + (state >> 16) % 31;
    for (int k = 0; k < length; k++, used++) {
      column[used] = (i + k * k) % rows;
      value[used] = used % 5;
    }
  }
  start[rows] = used;
#pragma acc data copyin(start[0:rows + 1], column[0:used], value[0:used], x[0:rows]) copy(y[0:rows])
  for (int step = 0; step < 140; step++) {
#pragma acc parallel loop gang present(start[0:rows + 1], column[0:used], value[0:used], x[0:rows], y[0:rows])
    for (int i = 0; i < rows; i++) {
      double sum = 0;
#pragma acc loop vector reduction(+ : sum)
      for (int k = start[i]; k < start[i + 1]; k++) sum += value[k] * x[column[k]];
      y[i] += sum;
    }
  }
  for (int i = 0; i < rows; i++) total += y[i];
  printf("result=%.0f\n", total);
}
