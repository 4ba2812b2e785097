// The token: the survivor with the best score.
#pragma once

#include "cuts.cuh"

constexpr float LEAST_WINNING_SCORE = -3.f;  // the first rank always survives, and no noise is this low

__device__ float min_p_bound(const Leader& leader) {
  float min_p = leader.request.min_p;
  return min_p > 0.f ? fmaxf(leader.top + leader.request.temperature * logf(fminf(min_p, 1.f)), LOWEST) : LOWEST;
}

__device__ Token first_of_group(Leader& leader, int group) {
  int first = LAST_TOKEN;
#pragma unroll
  for (int i = (GROUP_SIZE - 1) / THREADS * THREADS; i >= 0; i -= THREADS)
    if (int id = group * GROUP_SIZE + i + threadIdx.x; i + threadIdx.x < GROUP_SIZE && fmaxf(leader.row.at(id), minus_infinity()) == leader.top) first = id;
  return {leader.top, __reduce_min_sync(FULL_WARP, leader.exchanged(__reduce_min_sync(FULL_WARP, first)))};
}

// Takes the best of the groups' rough scores. False if another comes so close that the exact ones might differ.
__device__ bool take_clear_winner(Leader& leader, Token& token) {
  float scores[OWNED];
  Argmax best = no_token();
  for (int i = 0; i < OWNED; ++i) {
    scores[i] = leader.scaled(leader.own(i).top) + leader.own(i).best_score();
    best.absorb({scores[i], {0.f, int(i * THREADS + threadIdx.x)}});
  }
  best = leader.best(best);
  unsigned group = best.token.id, place = leader.s.summaries[group].best_place();
  bool close = place == Summary::CLOSE_CALL;
  for (int i = 0; i < OWNED; ++i) close |= scores[i] >= best.score - 2 * ROUGHNESS && i * THREADS + threadIdx.x != group;
  if (__syncthreads_or(close)) return false;
  token.id = group * GROUP_SIZE + place;
  return true;
}

// Among the first `count` of `sorted`. Each warp that calls it works alone.
__device__ Token draw_from_sorted(const Leader& leader, int count) {
  float bound = min_p_bound(leader), total = 0.f, earlier = 0.f;
  auto survives = [&](int rank) { return rank < count && leader.s.sorted[rank].token().logit >= bound; };
  for (int rank = threadIdx.x % 32; survives(rank); rank += 32) total += leader.s.sorted[rank].weight;
  float allowance = leader.request.top_p * warp_sum(total);
  Argmax mine = no_token();
  for (int start = 0; start < count; start += 32) {
    int rank = start + threadIdx.x % 32;
    Entry entry = leader.s.sorted[rank];
    float weight = survives(rank) ? entry.weight : 0.f, through = earlier + inclusive_sum(weight);
    bool in_nucleus = rank == 0 || through - weight < allowance || !(leader.request.top_p < 1.f);
    if (survives(rank) && in_nucleus) mine.absorb({entry.score, entry.token()});
    earlier = __shfl_sync(FULL_WARP, through, 31);
  }
  return mine.best_of_warp().token;
}

// A score that some token within the cut reaches. Each warp tries its most promising group.
__device__ float opening_score(Leader& leader, Token cut) {
  unsigned promise = 0;
#pragma unroll
  for (int i = 0; i < OWNED; ++i) {
    unsigned group = (i * 32 + threadIdx.x % 32) * WARPS + (threadIdx.x / 32 + threadIdx.x) % WARPS;  // skewed across the banks
    Summary summary = leader.s.summaries[group];
    float bound = leader.scaled(summary.top) + Noise::most_gumbel(summary.least_hash);
    if (Token{summary.top, int(group * GROUP_SIZE)}.reaches(cut)) promise = max(promise, (key_of(bound) & -GROUPS) | group);
  }
  int first = __reduce_max_sync(FULL_WARP, promise) % GROUPS * GROUP_SIZE + threadIdx.x % 32;
  float best = LEAST_WINNING_SCORE;
#pragma unroll 4
  for (int id = first; id < first + GROUP_SIZE; id += 32) {
    Token token = {leader.row.at(id), id};
    float score = leader.scaled(token.logit) + Noise::least_gumbel(leader.request.noise.rough_hash(id));
    best = fmaxf(best, token.reaches(cut) ? score : best);
  }
  return value_of(__reduce_max_sync(FULL_WARP, leader.exchanged(__reduce_max_sync(FULL_WARP, key_of(best)))));
}

// The best token within the cut, if any reaches the score. By branch and bound: a group's summary bounds its scores.
__device__ Argmax best_within(Leader& leader, Token cut, float to_beat) {
  float temperature = __fdividef(1.f, leader.inverse_temperature);
  auto least_logit = [&](Summary summary) { return leader.top + (to_beat - Noise::most_gumbel(summary.least_hash)) * temperature; };
  Argmax mine = no_token();
  leader.for_tokens(cut, least_logit, [&](Token token) {
    float most = leader.scaled(token.logit) + Noise::most_gumbel(leader.request.noise.rough_hash(token.id));
    if (most >= fmaxf(to_beat, mine.score)) mine.absorb({leader.score(token), token});
  });
  return leader.best(mine);
}

// Among the tokens that reach a cut. Their mass is 0 if unknown. Only 1 winner in 1,600 falls 2 short of its logarithm.
__device__ Token race(Leader& leader, Token cut, float mass) {
#pragma unroll 1
  for (bool guessing = mass > 0.f;; guessing = false) {
    float to_beat = guessing ? __logf(mass) - 2.f : leader.cached >= 0 ? LEAST_WINNING_SCORE : opening_score(leader, cut);
    Argmax best = best_within(leader, cut, to_beat);
    if (!guessing || best.score >= to_beat) return best.token;
  }
}

// Top-p needs no cut of its own. If the winner lies outside the nucleus, so does all that ranks after it: race again.
__device__ Token draw_by_races(Leader& leader) {
  Token cut = {min_p_bound(leader), LAST_TOKEN};
  if (leader.request.top_k)
    if (Token last = top_k_cut(leader, leader.request.top_k); last.reaches(cut)) cut = last;
  float p = leader.request.top_p;
  double total = !(p < 1.f) ? 0. : leader.request.needs_whole_mass() ? leader.whole_mass(&Summary::mass, LOG2_E * leader.inverse_temperature) : leader.mass_reaching(cut);
#pragma unroll 1
  for (double mass = total;;) {
    Token winner = race(leader, cut, mass);
    if (!(p < 1.f)) return winner;
    cut = {winner.logit, winner.id - 1}, mass = leader.mass_reaching(cut);
    if (mass == 0. || mass < p * total) return winner;
    if (leader.cached < 0 && mass < CACHED * leader.weight(cut.logit)) leader.fill_cache(cut);  // none weighs less, so they fit
  }
}
