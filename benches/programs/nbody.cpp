// C++: gravity between all pairs of bodies, with a small struct and inline functions.
#include <cmath>
#include <cstdio>
#include <vector>

struct Vec3 {
  double x, y, z;
  Vec3 &operator+=(const Vec3 &other) {
    x += other.x, y += other.y, z += other.z;
    return *this;
  }
};

inline Vec3 operator-(const Vec3 &a, const Vec3 &b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
inline Vec3 operator*(double factor, const Vec3 &a) { return {factor * a.x, factor * a.y, factor * a.z}; }
inline double dot(const Vec3 &a, const Vec3 &b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

struct Body {
  Vec3 position, velocity;
  double mass;
};

inline Vec3 pull(const Body &on, const Body &from) {
  const double softening = 0.01;
  Vec3 offset = from.position - on.position;
  double square = dot(offset, offset) + softening;
  return from.mass / (square * std::sqrt(square)) * offset;
}

int main() {
  const int n = 3000, steps = 6;
  const double dt = 0.01;
  std::vector<Body> system(n);
  unsigned state = 1;
  auto uniform = [&] { return ((state = state * 1664525 + 1013904223) >> 8) / double(1 << 24); };
  for (Body &body : system) body = {{uniform(), uniform(), uniform()}, {0, 0, 0}, 2 * uniform() / n};

  Body *bodies = system.data();
#pragma omp target data map(tofrom : bodies[0:n])
  for (int step = 0; step < steps; step++) {
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++) {
      Vec3 acceleration{0, 0, 0};
      for (int j = 0; j < n; j++) acceleration += pull(bodies[i], bodies[j]);
      bodies[i].velocity += dt * acceleration;
    }
#pragma omp target teams distribute parallel for
    for (int i = 0; i < n; i++) bodies[i].position += dt * bodies[i].velocity;
  }

  double kinetic = 0;
  for (const Body &body : system) kinetic += 0.5 * body.mass * dot(body.velocity, body.velocity);
  std::printf("result=%.6e\n", kinetic);
}
