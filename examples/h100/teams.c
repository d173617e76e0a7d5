/* Times an all but empty OpenMP launch by its teams and threads, and prints the CSV `teams,threads,seconds`. */
#include <omp.h>
#include <stdio.h>

enum { REPEATS = 20 };

static void launch(int teams, int threads) {
#pragma omp target teams num_teams(teams) thread_limit(threads)
#pragma omp parallel
  {
    volatile int unused = 0;
    (void)unused;
  }
}

int main(void) {
  const int team_counts[] = {1, 8, 33, 132, 264}, thread_counts[] = {1, 8};
  puts("teams,threads,seconds");
  for (int row = 0; row < 5; row++)
    for (int column = 0; column < 2; column++) {
      int teams = team_counts[row], threads = thread_counts[column];
      launch(teams, threads);
      double start = omp_get_wtime();
      for (int repeat = 0; repeat < REPEATS; repeat++) launch(teams, threads);
      printf("%d,%d,%.4e\n", teams, threads, (omp_get_wtime() - start) / REPEATS);
    }
}
