// Small k: gather the few tokens that reach a lower bound on the cut, one to a thread, and race them.
#pragma once

#include "draw.cuh"
#include "rank.cuh"
#include "rereading.cuh"

// Whether both filters keep the token in this thread's slot.
// The mass above the largest refused token is what top-k keeps, and the empty slot after the last is always refused.
__device__ bool passes_both_filters(int own_slot, int count, int k, float p, Shared& s) {
  __builtin_assume(count > 0);
  auto prob_at = [&](int slot) { return reinterpret_cast<float*>(s.shortlist_probs)[slot]; };
  auto compare = [&](float2& larger, float prob, int first) {  // their count and their mass
    float4 others[] = {s.shortlist_probs[first / 4u + threadIdx.x % 4], s.shortlist_probs[first / 4u + 4 + threadIdx.x % 4]};
#pragma unroll
    for (int n = 0; n < 8; ++n) {
      float other = (&others[n / 4].x)[n % 4], above = other > prob;
      larger.x += above, larger.y += above * other;
    }
  };
  rank_all_pairs<THREADS, 32, float2>(count + 1, count, prob_at, compare, [&](int slot, float, float2 larger) {
    s.masses_above[slot] = larger.x < k ? larger.y : ALL_MASS;
    if (larger.x >= k) atomicMin(&s.top_k_mass + threadIdx.y, __float_as_uint(larger.y));  // threadIdx.y as in fetch_add
  });
  __syncthreads();
  return s.masses_above[own_slot] <= p * __uint_as_float(s.top_k_mass);
}

__device__ Racer fastest_of_warp(Racer mine) {
  unsigned pace = __reduce_max_sync(FULL_WARP, mine.pace);
  return {pace, __reduce_max_sync(FULL_WARP, mine.pace == pace ? mine.prob_bits : 0)};
}

// The last warps of the block, which hold the list. The others would only slow them down.
struct Holders {
  unsigned warps;

  __device__ static unsigned slot() { return THREADS - 1 - threadIdx.x; }

  __device__ int count(bool wanted) const {
    int total;
    asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; bar.red.popc.u32 %0, 1, %1, p;}" : "=r"(total) : "r"(32 * warps), "r"(unsigned(wanted)) : "memory");
    return total;
  }

  // `count` must come between two calls.
  __device__ Racer fastest(Racer mine, Shared& s) const {
    mine = fastest_of_warp(mine);
    if (threadIdx.x % 32 == 0) s.finalists[slot() / 32] = mine;
    asm volatile("bar.sync 1, %0;" ::"r"(32 * warps) : "memory");
    return fastest_of_warp(s.finalists[min(threadIdx.x % 32, warps - 1)]);
  }
};

// Fails when too many tokens reach the bound. That depends on the row alone, so it biases nothing. Both lists must be empty.
__device__ bool sample_from_shortlist(Probs row, int k, float p, float bound, long long* sample, Shared& s) {
  float* probs = reinterpret_cast<float*>(s.shortlist_probs);
  if (TOP_P) probs[threadIdx.x] = 0.f;
  int listed = list_groups([&](float2 summary) { return summary.x >= bound; }, s);
  if (listed >= SHORTLISTED) return false;
  auto put = [&](int slot, int token, float prob) { s.shortlist_tokens[slot] = token, probs[slot] = prob; };
  int count = gather_listed(row, bound, listed, SHORTLISTED - 1, put, s);
  if (count >= SHORTLISTED) return false;

  Holders holders = {(count + 31u) / 32};
  unsigned slot = Holders::slot(), pace = 0;
  Token mine = {};
  if (slot < count) {
    mine = {probs[slot], s.shortlist_tokens[slot]};
    pace = __float_as_uint(mine.prob * speed_of_token(mine.id, s));
  }
  bool filtered = TOP_P && p < 1.f;
  if (filtered && !passes_both_filters(slot, count, k, p, s)) pace = 0;
  while (slot / 32 < holders.warps) {
    unsigned prob_bits = __float_as_uint(mine.prob);
    Racer winner = holders.fastest({pace, prob_bits}, s);
    if (filtered || holders.count(prob_bits > winner.prob_bits) < k) {
      if (pace == winner.pace && prob_bits == winner.prob_bits) *sample = mine.id;
      break;
    }
    if (prob_bits <= winner.prob_bits) pace = 0;  // striking out losers and keeping the speeds leaves a fair race among the rest
  }
  return true;
}
