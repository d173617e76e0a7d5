/* A short inner `simd` loop: a block-diagonal matrix of dense 16 by 16 blocks, times a vector. */
#include <stdio.h>
#include <stdlib.h>

#define EDGE 16

/* Multiplies the size of a launch. */
#ifndef SCALE
#define SCALE 1
#endif

int main(void) {
  const int blocks = 8000 * SCALE, rows = blocks * EDGE;
  double *a = malloc(rows * EDGE * sizeof *a), *x = malloc(rows * sizeof *x), *y = calloc(rows, sizeof *y), total = 0;
  for (int i = 0; i < rows * EDGE; i++) a[i] = i % 11;
  for (int i = 0; i < rows; i++) x[i] = i % 5;
#pragma omp target data map(to : a[0:rows * EDGE], x[0:rows]) map(tofrom : y[0:rows])
  for (int step = 0; step < 400; step++) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < rows; i++) {
      const double *segment = x + i / EDGE * EDGE;
      double sum = 0;
#pragma omp simd reduction(+ : sum)
      for (int k = 0; k < EDGE; k++) sum += a[i * EDGE + k] * segment[k];
      y[i] += sum;
    }
  }
  for (int i = 0; i < rows; i++) total += y[i];
  printf("result=%.0f\n", total);
}
