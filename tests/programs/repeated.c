/* A tiny region that is launched often enough to be replayed. Its branch, its bound and its arrays
   change from time to time, and the host computes the same beside it. */
#include <stdio.h>
#include <string.h>

enum { N = 200, LAUNCHES = 400 };

int main(void) {
  static int on_device[2][N], on_host[2][N];
  for (int launch = 0; launch < LAUNCHES; launch++) {
    int n = launch < 350 ? N : N - 7, which = launch / 50 % 2, *v = on_device[which];
#pragma omp target teams distribute parallel for map(tofrom : v[0:n])
    for (int i = 0; i < n; i++)
      if (v[i] < 4 * i * i) v[i] += launch % 5 + i;
    for (int i = 0; i < n; i++)
      if (on_host[which][i] < 4 * i * i) on_host[which][i] += launch % 5 + i;
  }
  puts(memcmp(on_device, on_host, sizeof on_host) ? "different" : "same");
}
