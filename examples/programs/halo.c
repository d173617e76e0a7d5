/* Jacobi's method on an N by N grid whose rows are shared among MPI ranks, each with a card.
   Usage: halo N STEPS [direct]. With `direct`, MPI is given the card's own pointers. */
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

/* Sends the first and the last row to the neighbours, and receives theirs as rows 0 and rows + 1. */
static void exchange(double *u, int rows, int n, int above, int below) {
  MPI_Request requests[4];
  MPI_Irecv(u, n, MPI_DOUBLE, above, 0, MPI_COMM_WORLD, &requests[0]);
  MPI_Irecv(u + (rows + 1) * n, n, MPI_DOUBLE, below, 1, MPI_COMM_WORLD, &requests[1]);
  MPI_Isend(u + n, n, MPI_DOUBLE, above, 1, MPI_COMM_WORLD, &requests[2]);
  MPI_Isend(u + rows * n, n, MPI_DOUBLE, below, 0, MPI_COMM_WORLD, &requests[3]);
  MPI_Status statuses[4];
  MPI_Waitall(4, requests, statuses);
}

int main(int argc, char **argv) {
  int rank, ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  omp_set_default_device(rank % omp_get_num_devices());
  int n = argc > 1 ? atoi(argv[1]) : 256, steps = argc > 2 ? atoi(argv[2]) : 20, direct = argc > 3;
  int first = n * rank / ranks, rows = n * (rank + 1) / ranks - first, size = (rows + 2) * n;
  int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;

  double *u = calloc(size, sizeof *u), *next = calloc(size, sizeof *next);
  for (int i = 1; i <= rows; i++)
    for (int j = 1; j < n - 1; j++) u[i * n + j] = (first + i) % 7 + j % 5;

#pragma omp target enter data map(to : u[0:size], next[0:size])
  for (int step = 0; step < steps; step++) {
    if (direct) {
#pragma omp target data use_device_ptr(u)
      exchange(u, rows, n, above, below);
    } else {
#pragma omp target update from(u[n:n]) if (above != MPI_PROC_NULL)
#pragma omp target update from(u[rows * n:n]) if (below != MPI_PROC_NULL)
      exchange(u, rows, n, above, below);
#pragma omp target update to(u[0:n]) if (above != MPI_PROC_NULL)
#pragma omp target update to(u[(rows + 1) * n:n]) if (below != MPI_PROC_NULL)
    }
#pragma omp target teams distribute parallel for simd collapse(2)
    for (int i = 1; i <= rows; i++)
      for (int j = 1; j < n - 1; j++)
        next[i * n + j] = (u[(i - 1) * n + j] + u[(i + 1) * n + j] + u[i * n + j - 1] + u[i * n + j + 1]) / 4;
    double *old = u;
    u = next, next = old;
  }
#pragma omp target exit data map(from : u[0:size]) map(release : next[0:size])

  double own = 0, sum;
  for (int i = n; i < (rows + 1) * n; i++) own += u[i];
  MPI_Reduce(&own, &sum, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("result=%.6e\n", sum);
  MPI_Finalize();
}
