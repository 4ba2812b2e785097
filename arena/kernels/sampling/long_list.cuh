// Flat rows, where a random token is nearly always refused: list every token that reaches the k-th largest maximum,
// or else a sampled level, and find both cuts among those exactly.
#pragma once

#include "draw.cuh"
#include "flat.cuh"
#include "leader.cuh"

constexpr float UNIT = 0x1p29f;  // of fixed-point mass, whose sums do not depend on their order

struct LongList {
  static constexpr int HELD = 4;  // in each thread's registers, since a load takes long while other rows stream
  Probs row;
  int count;  // this thread's slots from here on are empty
  float held[HELD];

  __device__ void load(int first, float (&probs)[HELD]) const {
#pragma unroll
    for (int i = 0, slot = first; i < HELD; ++i, slot += THREADS) probs[i] = row.at_unbranched(slot < count ? listed_tokens[slot] : row.size);
  }

  __device__ LongList(Probs row, int count) : row(row), count(count) { load(threadIdx.x, held); }

  // Calls visit(prob, slot) on this thread's share, and on some zeros.
  template <class Visit>
  __device__ void for_each(Visit visit) const {
    float probs[HELD];
    memcpy(probs, held, sizeof(held));
#pragma unroll 1
    for (int first = threadIdx.x;; load(first, probs)) {
#pragma unroll
      for (int i = 0; i < HELD; ++i) visit(probs[i], first + i * THREADS);
      if ((first += HELD * THREADS) >= count) return;
    }
  }

  // The bits of a level, at least `low`, at which the weights reach `goal`, from the largest token down. No token lies
  // between it and the one that does so.
  template <class Weight>
  __device__ unsigned level_reaching(int goal, Weight weight_of, unsigned low, Shared& s) const {
#pragma unroll 1
    for (unsigned high = INFINITY_BITS;;) {
      Span mine = Span::empty();
      for_each([&](float prob, int) {
        if (__float_as_uint(prob) - low <= high - low) mine.add(__float_as_uint(prob));
      });
      Span span = span_of_block(mine, s);
      if (span.low >= span.high) return min(span.low, high);
      auto weigh = [&](auto count) { for_each([&](float prob, int) { count(__float_as_uint(prob), weight_of(prob)); }); };
      if (radix_pass(span, goal, s.histogram, weigh)) return span.low;
      low = span.low, high = span.high;
    }
  }
};

// The list holds every token that reaches the bits `cut`. Fails if those are fewer than k.
__device__ bool sample_from_list(LongList list, int k, float p, unsigned cut, long long* sample, Shared& s) {
  cut = list.level_reaching(k, [](float) { return 1; }, cut, s);
  CountAndMass mine = {};
  list.for_each([&](float prob, int) { mine.add_if_above(prob, __uint_as_float(cut - 1)); });
  CountAndMass kept = block_total(mine, s.partial);
  if (kept.count < k) return false;
  float scale = __fdividef(UNIT, kept.mass);
  auto mass_of = [&](float prob) { return __float2int_rn(prob * scale); };
  if (TOP_P && p < 1.f) cut = list.level_reaching(int(p * UNIT) + 1, mass_of, cut, s);

  // A group by its survivors' mass, and then one of those.
  int* masses = s.listed;
  for (int i = 0; i < OWNED; ++i) masses[i * THREADS + threadIdx.x] = 0;
  __syncthreads();
  list.for_each([&](float prob, int slot) {
    if (__float_as_uint(prob) >= cut) atomicAdd(masses + listed_tokens[slot] / GROUP_SIZE, mass_of(prob));
  });
  __syncthreads();
  auto group_weight = [&](int group) { return float(masses[group]); };
  weigh_runs(group_weight, s);
  if (threadIdx.x < 32) *sample = draw_token(list.row, group_weight, __uint_as_float(cut - 1), s).id;
  return true;
}

// `bound` is at most the k-th largest token. Fails if a sampled level proves too high, or ties make the list too long.
// That depends on the row alone, so it biases nothing.
__device__ bool sample_from_long_list(Probs row, int k, float p, float bound, long long* sample, Leader& leader, Shared& s) {
  unsigned cut = max(__float_as_uint(bound), 1u);
#pragma unroll 1
  for (bool sampled = bound == 0.f || k > GROUPS * 3 / 4;; sampled = true) {
    if (sampled) cut = max(likely_level(row, k, s), cut);
    int count = leader.list(row, __uint_as_float(cut), s);
    if (k <= count && count <= LISTED_TOKENS) return sample_from_list({row, count}, k, p, cut, sample, s);
    if (sampled) return false;
  }
}
