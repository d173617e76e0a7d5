/* A function with a `simd` region, in which the first lane has the least to do and may return long
   before the others. Its result is still the thread's. */
#include <stdio.h>

#pragma omp declare target
__attribute__((noinline)) unsigned long uneven(unsigned *a, int inside, int after) {
#pragma omp simd
  for (int i = 0; i < 32; i++)
    for (int j = 0; j < (i ? inside : 0); j++) a[i] = a[i] * 3 + j;
  unsigned long result = 1;
  for (int j = 0; j < after; j++) result = result * 5 + j;
  return result;
}
#pragma omp end declare target

int main(void) {
  unsigned a[32] = {0};
  int wrong = 0;
  /* After some short calls, the lanes start the long one apart. */
  for (int short_calls = 0; short_calls < 24; short_calls++)
    for (int inside = 100; inside < 400; inside += 100)
      for (int after = 100; after < 400; after += 100) {
        unsigned long result;
#pragma omp target map(a, result)
        {
          for (int k = 0; k < short_calls; k++) uneven(a, 0, 0);
          result = uneven(a, inside, after);
        }
        wrong += result != uneven(a, inside, after);
      }
  printf("wrong=%d\n", wrong);
}
