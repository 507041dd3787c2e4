// Part of float_kernels.cpp: loads, stores and functions of one vector.

FEEDMILL_KERNEL Vector all(float value) { return value - Vector{}; }

// On Zen 4, the vbroadcastss that compilers choose takes a turn from the arithmetic. This does not.
FEEDMILL_KERNEL Vector broadcast(const float& value) {
  Vector x;
  asm("vpbroadcastd %1, %0" : "=v"(x) : "m"(value));
  return x;
}

// Left to choose among the forms of an FMA, GCC moves a tile's sums about, and spills some.
FEEDMILL_KERNEL void accumulate(Vector& sum, Vector a, Vector b) {
  Vector x = sum;
  asm("vfmadd231ps %2, %1, %0" : "+v"(x) : "v"(a), "v"(b));
  sum = x;
}

typedef Vector Unaligned __attribute__((aligned(alignof(float))));

FEEDMILL_KERNEL Vector load(const float* from) { return *reinterpret_cast<const Unaligned*>(from); }

FEEDMILL_KERNEL void store(float* to, Vector x) { *reinterpret_cast<Unaligned*>(to) = x; }

// The values from `at` that are before `end`, and then zeros.
FEEDMILL_KERNEL Vector load(const float* row, size_t at, size_t end) {
  if (at + kLanes <= end) return load(row + at);
  return at < end ? load_few(row + at, end - at) : Vector{};
}

FEEDMILL_KERNEL void store(float* row, size_t at, size_t end, Vector x) {
  if (at + kLanes <= end) return store(row + at, x);
  if (at < end) store_few(row + at, end - at, x);
}

FEEDMILL_KERNEL float sum_of(Vector x) {
  __m128 quarters[kLanes / 4];
  __builtin_memcpy(quarters, &x, sizeof x);
  for (size_t i = 1; i < kLanes / 4; ++i) quarters[0] += quarters[i];
  return (quarters[0][0] + quarters[0][2]) + (quarters[0][1] + quarters[0][3]);
}

template <typename... Rest>
FEEDMILL_KERNEL Vector polynomial(Vector x, float highest, Rest... rest) {
  Vector sum = all(highest);
  ((sum = multiply_add(sum, x, all(rest))), ...);
  return sum;
}

// For x from -126 to 0, with a relative error of 1e-7 before rounding.
FEEDMILL_KERNEL Vector two_to_the(Vector x) {
  typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
  // The sum's last bits are those of the nearest whole number, as a float's exponent holds it.
  constexpr float kRounder = (3 << 22) + 127;
  const Vector rounded = x + kRounder, rest = x - (rounded - kRounder);
  return reinterpret_cast<Vector>(reinterpret_cast<Bits>(rounded) << 23) *
         polynomial(rest, 0.00132647423f, 0.00967151798f, 0.0555073376f, 0.24022242f, 0.693146978f,
                    1.0f);
}

// The exact GELU is max(x, 0) - |x| Phi(-|x|). The polynomial is a minimax fit to log2 of that
// Phi, which leaves the result within 2e-7 before rounding. `larger` keeps a NaN that comes second.
FEEDMILL_KERNEL Vector gelu(Vector x) {
  const Vector positive = larger(Vector{}, x);
  const Vector negative = larger(x - positive - positive, all(-6));
  const Vector log_tail = polynomial(negative, 2.38614799e-05f, 0.000689340102f, 0.00782349973f,
                                     0.0530276584f, -0.459041521f, 1.15112184f, -1.0f);
  return multiply_add(negative, two_to_the(log_tail), positive);
}
