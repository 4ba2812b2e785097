// The token: the survivor with the best score.

__device__ float min_p_bound(const Finisher& f) {
  float min_p = f.request.min_p;
  return min_p > 0.f ? fmaxf(f.top + f.request.temperature * logf(fminf(min_p, 1.f)), LOWEST) : LOWEST;
}

__device__ Token first_of_group(Finisher& f, int group) {
  Token mine = f.best_of_chunk(threadIdx.x < 8 * LINES ? group * GROUP_SIZE + threadIdx.x * CHUNK : LAST_TOKEN + 1 - CHUNK);
  return f.best({mine.logit, mine}).token;
}

// Among the first `count` of `sorted`. Each warp that calls it works alone.
__device__ Token draw_from_sorted(const Finisher& f, int count) {
  float bound = min_p_bound(f), total = 0.f, earlier = 0.f;
  auto survives = [&](int rank) { return rank < count && f.s.sorted[rank].token().logit >= bound; };
  for (int rank = threadIdx.x % 32; survives(rank); rank += 32) total += f.s.sorted[rank].weight;
  float allowance = f.request.top_p * warp_sum(total);
  Bid mine = no_bid();
  for (int start = 0; start < count; start += 32) {
    int rank = start + threadIdx.x % 32;
    Entry entry = f.s.sorted[rank];
    float weight = survives(rank) ? entry.weight : 0.f, through = earlier + inclusive_sum(weight);
    bool in_nucleus = rank == 0 || through - weight < allowance || !(f.request.top_p < 1.f);
    if (survives(rank) && in_nucleus) mine.absorb({entry.score, entry.token()});
    earlier = __shfl_sync(FULL_WARP, through, 31);
  }
  return mine.best_of_warp().token;
}

// Among the tokens that reach a cut, by branch and bound: a group's summary bounds its scores.
__device__ Token race(Finisher& f, Token cut) {
  // For a first bid, each warp tries some tokens of its most promising group.
  Bid promise = no_bid(), mine = no_bid();
  for (int i = 0; i < OWNED; ++i) {
    int group = (i * 32 + threadIdx.x % 32) * WARPS + threadIdx.x / 32;
    Summary summary = f.s.summaries[group];
    float bound = summary.top >= cut.logit ? f.scaled(summary.top) + Noise::most_gumbel(summary.least_hash) : minus_infinity();
    promise.absorb({bound, {0.f, group}});
  }
  Token tried = f.best_of_chunk(promise.best_of_warp().token.id * GROUP_SIZE + threadIdx.x % 32 % (8 * LINES) * CHUNK);
  if (tried.reaches(cut)) mine = {f.score(tried), tried};
  mine = f.best(mine);

  float to_beat = mine.score, temperature = 1.f / f.inverse_temperature;
  auto least_logit = [&](Summary summary) { return f.top + (to_beat - Noise::most_gumbel(summary.least_hash)) * temperature; };
  f.for_tokens(cut, least_logit, [&](Token token) {
    if (f.scaled(token.logit) + Noise::most_gumbel(f.request.noise.rough_hash(token.id)) >= mine.score) mine.absorb({f.score(token), token});
  });
  return f.best(mine).token;
}

// Top-p needs no cut of its own. If the winner lies outside the nucleus, so does all that ranks after it: race again.
__device__ Token draw_by_races(Finisher& f) {
  Token cut = {min_p_bound(f), LAST_TOKEN};
  if (f.request.top_k)
    if (Token last = top_k_cut(f, f.request.top_k); last.reaches(cut)) cut = last;
  float p = f.request.top_p;
  double total = !(p < 1.f) ? 0. : f.request.needs_whole_mass() ? f.whole_mass(&Summary::mass, LOG2_E * f.inverse_temperature) : f.tally(cut).mass;
#pragma unroll 1
  for (;;) {
    Token winner = race(f, cut);
    if (!(p < 1.f)) return winner;
    cut = {winner.logit, winner.id - 1};
    if (Tally before = f.tally(cut); before.count == 0 || before.mass < p * total) return winner;
  }
}
