/* Prints how often malloc is called while a child process first reads the simulated clock,
   for which it needs a connection of its own. */
#include <omp.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

void *__libc_malloc(size_t bytes);

static volatile int calls;

void *malloc(size_t bytes) {
  calls++;
  return __libc_malloc(bytes);
}

int main(void) {
  int x = 0;
#pragma omp target map(x)
  x++;
  omp_get_wtime();
  if (fork() == 0) {
    int before = calls;
    omp_get_wtime();
    int during = calls - before;
    printf("%d %d\n", before > 0, during);
    fflush(stdout);
    _exit(0);
  }
  wait(NULL);
}
