/* Kernels that are large enough to run on several threads, and whose results show the order of teams. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define N 60000
#define BINS 64

#pragma omp declare target
static double series(int i) {
  double sum = 0;
  for (int k = 1; k <= 400; k++) sum += 1.0 / (i + k);
  return sum;
}
#pragma omp end declare target

int main(void) {
  static double values[N], bins[BINS];
  static int tickets[N];
  double sum = 0, weighted = 0;
  int next = 0;
  for (int step = 0; step < 4; step++) {
#pragma omp target teams distribute parallel for map(tofrom : values) reduction(+ : sum)
    for (int i = 0; i < N; i++) sum += values[i] += series(i);
  }
#pragma omp target teams distribute parallel for simd map(tofrom : values) reduction(+ : sum)
  for (int i = 0; i < N; i++) sum += values[i] *= series(i);
#pragma omp target teams distribute parallel for map(tofrom : bins, next) map(from : tickets)
  for (int i = 0; i < N; i++) {
    double term = series(i);
#pragma omp atomic
    bins[i % BINS] += term;
#pragma omp atomic capture
    tickets[i] = next++;
  }
#pragma omp target teams distribute parallel for map(tofrom : values)
  for (int i = 0; i < N; i++) {
    double *block = malloc(sizeof *block);
    *block = series(i);
    values[i] += *block + (double)((size_t)block % 4096);
    if (i % 20000 == 19999) printf("team %d has element %d\n", omp_get_team_num(), i);
    free(block);
  }
  for (int i = 0; i < N; i++) weighted += values[i] * tickets[i] + bins[i % BINS];
  printf("sum=%a weighted=%a\n", sum, weighted);
  /* The simulator is this process's parent. */
  char count[100];
  sprintf(count, "echo threads for teams: $(cat /proc/%d/task/*/comm | grep -c ^teams-) >&2", getppid());
  return system(count);
}
