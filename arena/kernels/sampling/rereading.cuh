// Reading many groups again.
#pragma once

#include "summary.cuh"

// The same level, since threadIdx.y is 0. But it needs all the loads, which the assembler would else issue one by one.
template <int N>
__device__ float after_loads(float level, const float4 (&loaded)[N]) {
  unsigned zero = threadIdx.y;
  for (float4 v : loaded) zero &= __float_as_uint(v.x);
  return __uint_as_float(__float_as_uint(level) | zero);
}

// This lane's eighth of a group's tokens above a level.
__device__ CountAndMass weigh_group(Probs row, int group, float level) {
  constexpr int BATCH = LINES < 8 ? LINES : 8;
  CountAndMass own = {};
#pragma unroll 1
  for (int line = 0; line < LINES; line += BATCH) {
    float4 loaded[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) loaded[i] = line + i < LINES ? row.four_of(group, line + i) : float4{};
    level = after_loads(level, loaded);
#pragma unroll
    for (int n = 0; n < 4 * BATCH; ++n) own.add_if_above((&loaded[n / 4].x)[n % 4], level);
  }
  return own;
}

// Calls put(slot, token, prob) on the tokens of `count` groups that reach a bound, while there is room.
// reserve(items) is for a whole warp, and gives each lane its first slot.
template <class Group, class Reserve, class Put>
__device__ void gather(Probs row, float bound, Group group_at, unsigned count, int room, Reserve reserve, Put put) {
  constexpr int BATCH = 4;  // lines for a team
#pragma unroll 1
  for (unsigned start = threadIdx.x / 32 * 4; start * BATCH < count * LINES; start += TEAMS) {
    unsigned unit = start + threadIdx.x % 32 / 8, firsts[BATCH], hits = 0;
    float4 loaded[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) {
      unsigned line = unit * BATCH + i, slot = LINES == BATCH ? unit : line / LINES;
      unsigned first = (slot < count ? group_at(slot) : GROUPS) * GROUP_SIZE + threadIdx.x % 8 * 4;
      loaded[i] = row.four_at(first, line % LINES * 32);
      firsts[i] = first + line % LINES * 32;
    }
    float probs[4 * BATCH], least = after_loads(bound, loaded);
    memcpy(probs, loaded, sizeof(loaded));
#pragma unroll
    for (int n = 0; n < 4 * BATCH; ++n) mark(hits, n, probs[n] >= least);
    int slot = reserve(__popc(hits));
    if (slot + __popc(hits) > room) hits = 0;
#pragma unroll 1
    for (; hits; ++slot) {
      unsigned n = take_highest(hits);
      put(slot, pick<BATCH>(firsts, n / 4) + n % 4, pick<4 * BATCH>(probs, n));
    }
  }
}

// Calls put as `gather` does, on the listed groups and in this block alone. Returns the number of tokens that reach the bound.
template <class Put>
__device__ int gather_listed(Probs row, float bound, int listed, int room, Put put, Shared& s) {
  auto reserve = [&](int items) { return reserve_alone(&s.num_shortlisted, items); };
  gather(row, bound, [&](unsigned slot) { return s.listed[slot]; }, listed, room, reserve, put);
  __syncthreads();
  return s.num_shortlisted;
}

// Which groups `weigh_alone` reads, and whether their sums then count only the tokens above the level.
enum class Reading { UNCLEAR, ALL, ALL_AND_RAISE_BAR };

// The tokens above a level, by this block alone. UNCLEAR goes by the sums, so the bar must not be above the level.
__device__ CountAndMass weigh_alone(Probs row, float level, Reading reading, Shared& s) {
  empty_lists(s);
  CountAndMass mine = {};
  auto needs_reading = [&](float2 summary) {
    float rest = summary.y * (1.f + GROUP_SIZE * 0x1p-22f) - summary.x;  // the factor covers rounding
    if (reading != Reading::UNCLEAR || rest >= level) return summary.x > level;
    mine.add_if_above(summary.x, level);
    return false;
  };
  int listed = list_groups(needs_reading, s);
#pragma unroll 1
  for (int start = threadIdx.x / 32 * 4; start < listed; start += TEAMS) {
    int slot = start + threadIdx.x % 32 / 8, group = slot < listed ? s.listed[slot] : GROUPS;
    CountAndMass own = weigh_group(row, group, level);
    mine += own;
    if (reading != Reading::ALL_AND_RAISE_BAR) continue;
    float sum = warp_sum<8>(own.mass);
    if (threadIdx.x % 8 == 0 && slot < listed) s.summary[group].y = sum;
  }
  return block_total(mine, s.partial);
}
