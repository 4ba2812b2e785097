// A row, and counts and masses of its tokens.
#pragma once

#include "lists.cuh"
#include "opaque.cuh"
#include "row.cuh"

constexpr int GROUPS = 1024;
constexpr int GROUP_SIZE = 32 * LINES;
constexpr int OWNED = GROUPS / THREADS;  // groups that each thread of the leader looks after
constexpr int TEAMS = THREADS / 8;       // eight lanes read a group, one line at a time
constexpr int WARPS = THREADS / 32;
constexpr int EVERY_TOKEN = 0x7fffffff;  // k and p, where a filter is off
constexpr float ALL_MASS = 1e30f;
constexpr unsigned INFINITY_BITS = 0x7f800000;

struct __align__(8) Token {
  float prob;
  int id;
};

// Past its end it reads as 0.
struct Probs : Row<FLOAT32, ALIGNED> {
  __device__ float at(unsigned token) const { return Row::at(token, 0.f); }
  __device__ float at_unbranched(unsigned token) const { return Row::at_unbranched(token, 0.f); }
  __device__ float4 four_at(unsigned token, int offset = 0) const { return Row::four_at(token, offset, 0.f); }

  // This lane's eighth of a line.
  __device__ float4 four_of(unsigned group, int line) const { return four_at(group * GROUP_SIZE + threadIdx.x % 8 * 4, line * 32); }

  // Calls visit(token) on this lane's token of each line of a group.
  template <class Visit>
  __device__ void read_by_warp(int group, Visit visit) const {
#pragma unroll 10
    for (int line = 0; line < LINES; ++line) {
      unsigned id = group * GROUP_SIZE + line * 32 + threadIdx.x % 32;
      visit(Token{at_unbranched(id), int(id)});
    }
  }
};

// A number of tokens, which top-k needs, and their mass, which top-p needs.
struct __align__(8) CountAndMass {
  int count;
  float mass;

  __device__ void operator+=(CountAndMass other) { count += other.count, mass += other.mass; }

  // Predicated, where the compiler would select.
  __device__ void add_if_above(float prob, float level) {
    asm("{.reg .pred p; setp.gt.f32 p, %2, %3; @p add.f32 %0, %0, %2; @p add.s32 %1, %1, 1;}" : "+f"(mass), "+r"(count) : "f"(prob), "f"(level));
  }
};

// What the summaries say of the tokens above a level: the maxima among them, and the whole mass of those groups.
struct __align__(16) Bounds {
  CountAndMass maxima;
  float heaviest;
};

__device__ float just_below(float level) { return __int_as_float(max(__float_as_int(level) - 1, 0)); }

template <int LANES = 32>
__device__ CountAndMass warp_total(CountAndMass mine) {
  return {TOP_K ? __reduce_add_sync(FULL_WARP, threadIdx.x % 32 < LANES ? mine.count : 0) : 0, warp_sum<LANES>(mine.mass)};
}

// A barrier must come between two calls.
__device__ CountAndMass block_total(CountAndMass mine, CountAndMass* partial) {
  return warp_total<WARPS>(across_warps<WARPS>(warp_total(mine), partial));
}
