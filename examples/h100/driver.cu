/* Times what NVIDIA's driver does for an offload runtime, which OpenMP cannot time on its own.
   Usage: driver copies    the CSV that `micsim calibrate` reads, with pinned and opposed rows
          driver calls     the CSV `what,bytes,seconds` for launches, allocation and paging
          driver start     the seconds that it takes to start the device */
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

constexpr size_t LARGEST = size_t{1} << 30, LARGEST_MANAGED = size_t{1} << 28, PAGE = 4096;
constexpr int REPEATS = 15, QUEUED = 500;

static void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  fprintf(stderr, "driver: %s\n", cudaGetErrorString(status));
  exit(1);
}

static void wait() {
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
}

template <class Work> static double seconds_of(Work work) {
  auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/* The median time of `work`, with `prepare` before each run. The first run is not counted. */
template <class Prepare, class Work> static double median(Prepare prepare, Work work) {
  std::vector<double> times;
  for (int run = 0; run <= REPEATS; run++) {
    prepare();
    double seconds = seconds_of(work);
    if (run > 0) times.push_back(seconds);
    wait();
  }
  std::sort(times.begin(), times.end());
  return times[REPEATS / 2];
}

template <class Work> static double median(Work work) {
  return median([] {}, work);
}

__global__ void empty() {}

__global__ void copy_words(double *to, const double *from, size_t count) {
  size_t threads = size_t{gridDim.x} * blockDim.x;
  for (size_t word = blockIdx.x * blockDim.x + threadIdx.x; word < count; word += threads) to[word] = from[word];
}

static void copy_by_kernel(void *to, const void *from, size_t bytes) {
  copy_words<<<1056, 256>>>((double *)to, (const double *)from, bytes / sizeof(double));
  wait();
}

/* Two buffers on each side, so that opposed copies share none. */
struct Buffers {
  char *device, *pinned, *pageable = (char *)malloc(LARGEST);
  cudaStream_t stream, other_stream;

  Buffers() {
    if (!pageable) check(cudaErrorMemoryAllocation);
    check(cudaMalloc(&device, 2 * LARGEST));
    check(cudaMallocHost(&pinned, 2 * LARGEST));
    memset(pinned, 1, 2 * LARGEST);
    memset(pageable, 1, LARGEST);
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaStreamCreateWithFlags(&other_stream, cudaStreamNonBlocking));
  }
};

static void queue_copy(bool upload, char *host, char *device, size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(upload ? device : host, upload ? host : device, bytes, cudaMemcpyDefault, stream));
}

static void copies() {
  Buffers in;
  puts("bytes,direction,seconds,memory,opposed_seconds");
  for (size_t bytes = 1; bytes <= LARGEST; bytes *= 2)
    for (bool upload : {true, false}) {
      /* These are the calls with which GCC's plugin copies. */
      auto awaited = [&](char *host) {
        check(cudaMemcpy(upload ? in.device : host, upload ? host : in.device, bytes, cudaMemcpyDefault));
      };
      auto oppose = [&] {
        for (int copy = 0; copy < 3; copy++)
          queue_copy(!upload, in.pinned + LARGEST, in.device + LARGEST, bytes, in.other_stream);
      };
      const char *direction = upload ? "h2d" : "d2h";
      printf("%zu,%s,%.4e,pageable,\n", bytes, direction, median([&] { awaited(in.pageable); }));
      printf("%zu,%s,%.4e,pinned,", bytes, direction, median([&] { awaited(in.pinned); }));
      if (bytes >= LARGEST / 64) printf("%.4e", median(oppose, [&] { awaited(in.pinned); }));
      puts("");
    }
}

static void print(const std::string &what, size_t bytes, double seconds) {
  printf("%s,%zu,%.4e\n", what.c_str(), bytes, seconds);
}

/* Prints what one operation costs the host, what it takes among many, and what it takes alone. */
template <class Queue> static void operation(const std::string &name, size_t bytes, Queue queue) {
  auto queue_many = [&] {
    for (int count = 0; count < QUEUED; count++) queue();
  };
  print("issue-" + name, bytes, median(queue_many) / QUEUED);
  print("queued-" + name, bytes, median([&] { queue_many(), wait(); }) / QUEUED);
  print("awaited-" + name, bytes, median([&] { queue(), wait(); }));
}

/* The driver packs small blocks into pages of 2 MiB, so a block is cheap beside a live one. */
static void allocations() {
  for (size_t bytes = 256; bytes <= 4 * LARGEST; bytes *= 4) {
    void *block = nullptr;
    auto allocate = [&] { check(cudaMalloc(&block, bytes)); };
    auto release = [&] { check(cudaFree(block)), block = nullptr; };
    print("alloc", bytes, median(release, allocate));
    release();
    print("free", bytes, median(allocate, release));

    void *neighbour;
    check(cudaMalloc(&neighbour, 256));
    print("alloc-beside-another", bytes, median(release, allocate));
    release();
    print("free-beside-another", bytes, median(allocate, release));
    check(cudaFree(neighbour));
  }
}

static void paging(const Buffers &in) {
  for (size_t bytes = PAGE; bytes <= LARGEST_MANAGED; bytes *= 4) {
    char *managed;
    check(cudaMallocManaged(&managed, bytes));
    memset(managed, 1, bytes);
    auto move_to = [&](cudaMemLocationType side) {
      check(cudaMemPrefetchAsync(managed, bytes, cudaMemLocation{side, 0}, 0));
      wait();
    };
    auto to_device = [&] { move_to(cudaMemLocationTypeDevice); };
    auto to_host = [&] { move_to(cudaMemLocationTypeHost); };
    auto touch_on_host = [&] {
      for (size_t at = 0; at < bytes; at += PAGE) ((volatile char *)managed)[at] = 1;
    };
    print("prefetch-h2d", bytes, median(to_host, to_device));
    print("prefetch-d2h", bytes, median(to_device, to_host));
    print("fault-h2d", bytes, median(to_host, [&] { copy_by_kernel(in.device, managed, bytes); }));
    print("fault-d2h", bytes, median(to_device, touch_on_host));
    check(cudaFree(managed));
  }
}

static void calls() {
  puts("what,bytes,seconds");
  allocations();
  Buffers in;
  operation("launch", 0, [&] { empty<<<1, 32, 0, in.stream>>>(); });
  operation("h2d", 8, [&] { queue_copy(true, in.pinned, in.device, 8, in.stream); });
  operation("d2h", 8, [&] { queue_copy(false, in.pinned, in.device, 8, in.stream); });
  auto within_device = [&] { check(cudaMemcpy(in.device + LARGEST, in.device, LARGEST, cudaMemcpyDefault)), wait(); };
  print("copy-within-device", LARGEST, median(within_device));
  print("zero-copy-h2d", LARGEST, median([&] { copy_by_kernel(in.device, in.pinned, LARGEST); }));
  print("zero-copy-d2h", LARGEST, median([&] { copy_by_kernel(in.pinned, in.device, LARGEST); }));
  paging(in);
}

int main(int argc, char **argv) {
  std::string mode = argc == 2 ? argv[1] : "";
  if (mode == "copies") copies();
  else if (mode == "calls") calls();
  else if (mode == "start") print("start", 0, seconds_of([] { check(cudaFree(nullptr)); }));
  else return fputs("usage: driver copies|calls|start\n", stderr), 2;
}
