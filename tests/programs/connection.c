/* Many quick calls in a row, as makes the shim and the simulator spin, and mishaps between them. */
#include <unistd.h>

#include "modes.h"

enum { PAGE = 4096, STEPS = 300 };

static int total;

static void step(void) {
#pragma omp target map(tofrom : total)
  total++;
}

static void warm_up(void) {
  for (int i = 0; i < STEPS; i++) step();
}

/* The page of the shim's mailboxes. */
static unsigned char *mailboxes(void) {
  char line[512];
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps))
    if (strstr(line, "micsim-window")) return fclose(maps), (unsigned char *)strtoul(line, NULL, 16);
  exit(3);
}

/* With SCRIBBLE set, overwrites the mailboxes before every third region. */
static void scribble(void) {
  step();
  unsigned char *page = mailboxes();
  for (int i = 1; i < STEPS; i++) {
    if (getenv("SCRIBBLE") && i % 3 == 0) memset(page, i - 3, PAGE);
    step();
  }
  printf("result=%d\n", total);
}

/* Marks the simulator's mailbox as full, with bytes that are no request. */
static void forge(void) {
  warm_up();
  volatile unsigned long *words = (void *)mailboxes();
  for (int i = 1; i < 38; i++) words[i] = -1;
  words[0] = *(const unsigned long *)"box full";
  step();
}

static void cut_short(void) {
  warm_up();
  int found = 0;
  for (int file = 3; file < 64; file++) {
    char path[32], target[64] = "";
    sprintf(path, "/proc/self/fd/%d", file);
    if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "micsim-window"))
      found++, (void)!ftruncate(file, 0);
  }
  step();
  printf("found=%d result=%d\n", found, total);
}

static void close_all(void) {
  warm_up();
  for (int file = 3; file < 64; file++) close(file);
  step();
}

/* Waits for a line of input, and then in a kernel that never ends. */
static void idle(void) {
  warm_up();
  printf("%d\n", getpid());
  fflush(stdout);
  getchar();
  warm_up();
  volatile int stop = 0;
#pragma omp target map(stop)
  {
    printf("running\n");
    while (!stop) continue;
  }
}

int main(int argc, char **argv) {
  MODE(scribble); MODE(forge); MODE(cut_short); MODE(close_all); MODE(idle);
  return 2;
}
