/* Calls: most of the work is inside the device's libm. */
#include <math.h>
#include <stdio.h>

/* Multiplies the size of a launch. */
#ifndef SCALE
#define SCALE 1
#endif

int main(void) {
  const int n = 10000000 * SCALE;
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 1; i <= n; i++) {
    double x = 20.0 * i / n;
    sum += exp(-x) * sin(x) + log(x) / sqrt(1 + x) + pow(x, 0.3);
  }
  printf("result=%.6e\n", sum);
}
