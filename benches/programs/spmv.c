/* Irregular access: a sparse matrix with short rows and random columns, times a vector. */
#include <stdio.h>
#include <stdlib.h>

/* Multiplies the size of a launch. */
#ifndef SCALE
#define SCALE 1
#endif

int main(void) {
  const int rows = 400000 * SCALE, most = 24 * rows;
  int *start = malloc((rows + 1) * sizeof *start), *column = malloc(most * sizeof *column), used = 0;
  double *value = malloc(most * sizeof *value), *x = malloc(rows * sizeof *x), *y = calloc(rows, sizeof *y);
  unsigned long state = 1;
  for (int i = 0; i < rows; i++) {
    start[i] = used;
    x[i] = i % 9;
    for (int left = 4 + i * 7 % 17; left > 0; left--, used++) {
      state = state * 6364136223846793005 + 1;
      column[used] = (state >> 33) % rows;
      value[used] = used % 5;
    }
  }
  start[rows] = used;
#pragma omp target data map(to : start[0:rows + 1], column[0:used], value[0:used], x[0:rows]) map(tofrom : y[0:rows])
  for (int step = 0; step < 30; step++) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < rows; i++) {
      double sum = 0;
      for (int k = start[i]; k < start[i + 1]; k++) sum += value[k] * x[column[k]];
      y[i] += sum;
    }
  }
  printf("result=%.0f\n", y[0] + y[rows / 2] + y[rows - 1]);
}
