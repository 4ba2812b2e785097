// Rows of logits, which a warp reads in groups of 512 tokens, and what a warp does with such a group.
#pragma once

#include "reduce.cuh"
#include "row.cuh"

constexpr int GROUP = 512, HELD = GROUP / 32;
constexpr int GROUPS = (WIDTH + GROUP - 1) / GROUP, OWNED = (GROUPS + 31) / 32;
constexpr int WARPS = THREADS / 32;
constexpr int ABSENT = 0;  // as the type of the draft

// The id of the n-th token that this lane holds of a group.
__device__ int token_of(int group, int n) { return group * GROUP + n / 4 * 128 + threadIdx.x % 32 * 4 + n % 4; }

// Past its end, a row reads as -inf. So a draft's probability is 0 beyond its vocabulary.
template <int TYPE, int SIZE>
struct Logits {
  using Values = Row<TYPE, ALIGNED>;
  const char* start;

  __device__ Values values() const { return {reinterpret_cast<const typename Values::Bits*>(start), SIZE}; }
  __device__ float at(unsigned token) const { return values().at(token, minus_infinity()); }

  __device__ void read(int group, float (&v)[HELD]) const {
#pragma unroll
    for (int n = 0; n < HELD; n += 4) {
      float4 four = values().four_at(token_of(group, 0), n / 4 * 128, minus_infinity());
      memcpy(v + n, &four, sizeof(four));
    }
  }

  __device__ void prefetch(int group) const {
    int token = group * GROUP + threadIdx.x % 32 * HELD;
    if (TYPE != ABSENT && token < SIZE) prefetch_l2(values().values + token);
  }
};

using TargetRow = Logits<TARGET, WIDTH>;
using DraftRow = Logits<DRAFT, DRAFT_WIDTH>;

// Of all the lanes' values.
template <int N>
__device__ float maximum(const float (&v)[N]) {
  float top = minus_infinity();
#pragma unroll
  for (int n = 0; n < N; ++n) top = fmaxf(top, v[n]);
  auto ordered = [](int bits) { return bits ^ (bits >> 31 & 0x7fffffff); };
  return __int_as_float(ordered(__reduce_max_sync(FULL_WARP, ordered(__float_as_int(top)))));
}

// A softmax's denominator, as the largest logit and the sum relative to it. One log-sum would lose the sum at a low temperature.
struct __align__(8) Softmax {
  float top, sum;

  // `scale` is log2(e) / temperature.
  __device__ float weight(float logit, float scale) const { return fast_exp2((logit - top) * scale); }
  __device__ float log2_probability(float logit, float scale) const { return fmaf(logit - top, scale, -__log2f(sum)); }
};

// Over all the lanes' logits, of which the n-th counts multiplicity(n) times.
template <int N, class Multiplicity>
__device__ Softmax softmax_of(const float (&logits)[N], float scale, Multiplicity multiplicity) {
  Softmax all = {fmaxf(maximum(logits), -3e38f), 0.f};  // finite, so that -inf weighs 0
#pragma unroll
  for (int n = 0; n < N; ++n) all.sum += multiplicity(n) * all.weight(logits[n], scale);
  return {all.top, warp_sum(all.sum)};
}

__device__ Softmax softmax_of(const float (&logits)[HELD], float scale) {
  return softmax_of(logits, scale, [](int) { return 1.f; });
}

// The maximum and, in place of a sum, the bits of the lowest id that has it.
template <int N, class Id>
__device__ Softmax argmax(const float (&v)[N], Id id_of) {
  float top = maximum(v);
  unsigned id = WIDTH - 1;
#pragma unroll
  for (int n = 0; n < N; ++n)
    if (v[n] == top) id = min(id, unsigned(id_of(n)));
  return {top, __uint_as_float(__reduce_min_sync(FULL_WARP, id))};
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
  float through = inclusive_sum(own);
  float left = uniform * __shfl_sync(FULL_WARP, through, 31) - (through - own);
  int chosen = -1;
#pragma unroll
  for (int n = 0; n < N; ++n) {
    if (masses[n] > 0.f && left >= 0.f) chosen = n;
    left -= masses[n];
  }
  int lane = last_lane(chosen >= 0 || threadIdx.x % 32 == 0);
  return {lane, max(__shfl_sync(FULL_WARP, chosen, lane), 0)};
}
