// Rows of logits, which a warp reads in groups of 512 tokens, and what a warp does with such a group.

constexpr int GROUP = 512, HELD = GROUP / 32;
constexpr int GROUPS = (WIDTH + GROUP - 1) / GROUP, OWNED = (GROUPS + 31) / 32;
constexpr int WARPS = THREADS / 32;
constexpr unsigned WARP = 0xffffffffu;
constexpr float LOG2_E = 1.44269504f;
enum { ABSENT, FLOAT32, BFLOAT16, FLOAT16 };

__device__ float minus_infinity() { return __uint_as_float(0xff800000u); }

__device__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// The id of the n-th token that this lane holds of a group.
__device__ int token_of(int group, int n) { return group * GROUP + n / 4 * 128 + threadIdx.x % 32 * 4 + n % 4; }

// Past its end, a row reads as -inf.
template <int TYPE>
struct Row {
  static constexpr int BYTES = TYPE == FLOAT32 ? 4 : 2;
  const char* start;

  __device__ static float widened(unsigned short bits) {
    float value = __uint_as_float(bits << 16);
    if (TYPE == FLOAT16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  __device__ float at(unsigned token) const {
    if (token >= WIDTH) return minus_infinity();
    if (TYPE == FLOAT32) return __ldg(reinterpret_cast<const float*>(start) + token);
    return widened(__ldg(reinterpret_cast<const unsigned short*>(start) + token));
  }

  // Predicated, not branched, so that all the loads are in flight together.
  __device__ void read(int group, float (&v)[HELD]) const {
#pragma unroll
    for (int n = 0; n < HELD; n += 4) {
      int token = token_of(group, n);
      const char* address = start + 1ll * token * BYTES;
      if (!ALIGNED) {
        for (int i = 0; i < 4; ++i) v[n + i] = at(token + i);
      } else if (TYPE == FLOAT32) {
        v[n] = v[n + 1] = v[n + 2] = v[n + 3] = minus_infinity();
        asm volatile("{.reg .pred p; setp.lt.s32 p, %5, %6; @p ld.global.nc.v4.f32 {%0,%1,%2,%3}, [%4];}"
                     : "+f"(v[n]), "+f"(v[n + 1]), "+f"(v[n + 2]), "+f"(v[n + 3]) : "l"(address), "r"(token), "n"(WIDTH));
      } else {
        unsigned a = TYPE == FLOAT16 ? 0xfc00fc00u : 0xff80ff80u, b = a;
        asm volatile("{.reg .pred p; setp.lt.s32 p, %3, %4; @p ld.global.nc.v2.b32 {%0,%1}, [%2];}"
                     : "+r"(a), "+r"(b) : "l"(address), "r"(token), "n"(WIDTH));
        v[n] = widened(a), v[n + 1] = widened(a >> 16), v[n + 2] = widened(b), v[n + 3] = widened(b >> 16);
      }
    }
  }

  __device__ void prefetch(int group) const {
    int token = group * GROUP + threadIdx.x % 32 * HELD;
    if (TYPE != ABSENT && token < WIDTH) asm volatile("prefetch.global.L2 [%0];" ::"l"(start + 1ll * token * BYTES));
  }
};

__device__ float warp_sum(float value) {
  for (int step = 16; step; step /= 2) value += __shfl_xor_sync(WARP, value, step);
  return value;
}

// Of all the lanes' values.
template <int N>
__device__ float maximum(const float (&v)[N]) {
  float top = minus_infinity();
#pragma unroll
  for (int n = 0; n < N; ++n) top = fmaxf(top, v[n]);
  auto ordered = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
  return __int_as_float(ordered(__reduce_max_sync(WARP, ordered(__float_as_int(top)))));
}

// log2 of the sum of 2^(scale * value).
template <int N>
__device__ float log_sum(const float (&v)[N], float scale) {
  float top = fmaxf(maximum(v), -1e30f), sum = 0.f;
#pragma unroll
  for (int n = 0; n < N; ++n) sum += power_of_two((v[n] - top) * scale);
  return fmaf(top, scale, __log2f(warp_sum(sum)));
}

// The maximum, and the bits of the lowest id that has it.
template <int N, class Id>
__device__ float2 argmax(const float (&v)[N], Id id_of) {
  float top = maximum(v);
  unsigned id = WIDTH - 1;
#pragma unroll
  for (int n = 0; n < N; ++n)
    if (v[n] == top) id = min(id, unsigned(id_of(n)));
  return {top, __uint_as_float(__reduce_min_sync(WARP, id))};
}

struct Place {
  int lane, n;
};

// One of the lanes' items, by inverse CDF. Rounding can never lead to one of no mass.
template <int N>
__device__ Place pick(const float (&masses)[N], float uniform) {
  float own = 0.f;
#pragma unroll
  for (int n = 0; n < N; ++n) own += masses[n];
  float through = own;
  for (int step = 1; step < 32; step *= 2) {
    float earlier = __shfl_up_sync(WARP, through, step);
    if (threadIdx.x % 32 >= step) through += earlier;
  }
  float left = uniform * __shfl_sync(WARP, through, 31) - (through - own);
  int chosen = -1;
#pragma unroll
  for (int n = 0; n < N; ++n) {
    if (masses[n] > 0.f && left >= 0.f) chosen = n;
    left -= masses[n];
  }
  int lane = 31 - __clz(__ballot_sync(WARP, chosen >= 0) | 1);
  return {lane, max(__shfl_sync(WARP, chosen, lane), 0)};
}
