// The one pass over a row, which leaves a summary of each group of tokens with the cluster's leader.
#pragma once

#include "cluster.cuh"
#include "gumbel.cuh"
#include "lists.cuh"
#include "logits.cuh"

constexpr int TEAMS = THREADS / 8;  // eight lanes read a group, one line at a time
constexpr int MOST_SHORT_K = 128;   // up to this, top-k's survivors are listed and sorted

// With no filter and few tokens for a thread, scoring them all is faster than a second look.
constexpr bool MAY_SCORE_ALL = CLUSTER >= 8 && LINES * CHUNK <= 32 && !LOGPROBS;

// One row's settings.
struct Request {
  float temperature, min_p, top_p;
  int top_k;  // 0 is off
  Noise noise;

  __device__ bool greedy() const { return !(temperature > 0.f); }
  __device__ bool short_k() const { return !greedy() && 0 < top_k && top_k <= MOST_SHORT_K; }
  __device__ bool races() const { return !greedy() && !short_k(); }
  __device__ bool scores_all() const { return MAY_SCORE_ALL && races() && !top_k && !(top_p < 1.f || min_p > 0.f); }
  __device__ bool needs_hashes() const { return races() && !scores_all() && (!top_k || top_k > CACHED * 2 / 3); }
  __device__ bool weighs() const { return races() && top_p < 1.f; }
  __device__ bool needs_whole_mass() const { return weighs() && !top_k && !(min_p > 0.f); }
  // Neither 0 nor infinite, so that its product with a difference of logits is never NaN.
  __device__ float inverse_temperature() const { return fminf(fmaxf(1.f / temperature, 1e-30f), 1e30f); }
};

// The sums are relative to `top`. Whatever the request does not need is left out.
struct __align__(16) Summary {
  float top, mass, raw_mass;
  unsigned least_hash;

  // With `scores_all`, the best rough score takes the place of the mass, and its token that of the hash's lower half.
  static constexpr unsigned CLOSE_CALL = 0xffff;
  __device__ float best_score() const { return mass; }
  __device__ unsigned best_place() const { return least_hash; }
};

__device__ float mass_of(const Chunk (&chunks)[LINES], float top, float scale) {
  float mass = 0.f;
#pragma unroll
  for (int n = 0; n < LINES * CHUNK; ++n) mass += fast_exp2((chunks[n / CHUNK][n % CHUNK] - fmaxf(top, LOWEST)) * scale);
  return warp_sum<8>(mass);
}

// Code runs slowly the first time, so long steps are loops. Registers cannot be indexed, so the items move up instead.
template <class Item, int N>
__device__ void move_up(Item (&items)[N]) {
#pragma unroll
  for (int i = 1; i < N; ++i) memcpy(&items[i - 1], &items[i], sizeof(Item));
}

// Uses up the chunks.
__device__ void score_all(Summary& summary, Chunk (&chunks)[LINES], int first, const Request& request) {
  float best = minus_infinity(), second = best, top = fmaxf(summary.top, LOWEST), scale = request.inverse_temperature();
  unsigned place = 0;
#pragma unroll 1
  for (int line = 0; line < LINES; ++line, move_up(chunks))
#pragma unroll
    for (int n = 0; n < CHUNK; ++n) {
      float score = (chunks[0][n] - top) * scale + request.noise.rough_gumbel(first + line * LINE + n);
      if (score > best) place = threadIdx.x % 8 * CHUNK + line * LINE + n;
      second = fmaxf(second, fminf(best, score)), best = fmaxf(best, score);
    }
  summary.mass = warp_max<8>(best);
  float close = summary.mass - 2 * ROUGHNESS;
  unsigned count_and_place = warp_sum<8>(best >= close ? (1 + (second >= close)) << 16 | place : 0);
  summary.least_hash = count_and_place >> 16 == 1 ? count_and_place & 0xffff : Summary::CLOSE_CALL;
}

// `first` is the id of this lane's first token.
__device__ Summary summary_of(Chunk (&chunks)[LINES], int first, const Request& request) {
  unsigned maxima = INFINITIES;
#pragma unroll
  for (Chunk& chunk : chunks) chunk.mask(), maxima = larger(maxima, chunk.maxima());
  Summary summary = {warp_max<8>(largest_in(maxima)), 0.f, 0.f, 0};
  if (LOGPROBS) summary.raw_mass = mass_of(chunks, summary.top, LOG2_E);
  if (request.needs_whole_mass()) summary.mass = mass_of(chunks, summary.top, LOG2_E * request.inverse_temperature());
  if (request.scores_all()) score_all(summary, chunks, first, request);
  if (request.needs_hashes() && __any_sync(FULL_WARP, summary.top >= LOWEST)) {
    unsigned least = ~0u;
#pragma unroll
    for (int n = 0; n < LINES * CHUNK; ++n) least = min(least, request.noise.rough_hash(first + n / CHUNK * LINE + n % CHUNK));
    for (int step = 4; step; step /= 2) least = min(least, __shfl_xor_sync(FULL_WARP, least, step));
    summary.least_hash = least;
  }
  return summary;
}

// Whether this block is the one that streams the group.
__device__ bool is_own(unsigned group) { return group / TEAMS % CLUSTER == blockIdx.x % CLUSTER; }

__device__ void summarise(Logits row, const Request& request, Summary* summaries, Mailbox& mailbox) {
  constexpr int STEPS = GROUPS / (CLUSTER * TEAMS);
  constexpr int AT_ONCE = STEPS >= 2 && LINES <= 4 ? 2 : 1;
  auto group_at = [](int step) { return (step * CLUSTER + blockIdx.x % CLUSTER) * TEAMS + threadIdx.x / 8; };
  auto first_at = [&](int step) { return group_at(step) * GROUP_SIZE + threadIdx.x % 8 * CHUNK; };
  if (threadIdx.x == 0) mailbox.open_for_bytes(GROUPS * sizeof(Summary));
  announce_mailboxes();
#pragma unroll 1
  for (int step = 0; step < STEPS; step += AT_ONCE) {
    Chunk chunks[AT_ONCE][LINES];
#pragma unroll
    for (int n = 0; n < AT_ONCE * LINES; ++n) chunks[n / LINES][n % LINES] = row.load(first_at(step + n / LINES) + n % LINES * LINE);
    if (step == 0) await_mailboxes();
#pragma unroll(MAY_SCORE_ALL ? 1 : AT_ONCE)
    for (int i = 0; i < AT_ONCE; ++i, move_up(chunks)) {
      Summary summary = summary_of(chunks[0], first_at(step + i), request);
      if (threadIdx.x % 8 == 0) mailbox.send(0, summaries + group_at(step + i), summary);
      if (threadIdx.x % 8 == 0 && blockIdx.x % CLUSTER) summaries[group_at(step + i)].top = summary.top;
    }
  }
}
