// The token: the survivor with the best score.

constexpr float LEAST_WINNING_SCORE = -3.f;  // the first rank always survives, and no noise is this low

__device__ float min_p_bound(const Finisher& f) {
  float min_p = f.request.min_p;
  return min_p > 0.f ? fmaxf(f.top + f.request.temperature * logf(fminf(min_p, 1.f)), LOWEST) : LOWEST;
}

__device__ Token first_of_group(Finisher& f, int group) {
  int first = LAST_TOKEN;
#pragma unroll
  for (int i = (GROUP_SIZE - 1) / THREADS * THREADS; i >= 0; i -= THREADS)
    if (int id = group * GROUP_SIZE + i + threadIdx.x; i + threadIdx.x < GROUP_SIZE && fmaxf(f.row.at(id), minus_infinity()) == f.top) first = id;
  return {f.top, __reduce_min_sync(FULL_WARP, f.exchanged(__reduce_min_sync(FULL_WARP, first)))};
}

// Takes the best of the groups' rough scores. False if another comes so close that the exact ones might differ.
__device__ bool take_clear_winner(Finisher& f, Token& token) {
  float scores[OWNED];
  Bid best = no_bid();
  for (int i = 0; i < OWNED; ++i) {
    scores[i] = f.scaled(f.own(i).top) + f.own(i).best_score();
    best.absorb({scores[i], {0.f, int(i * THREADS + threadIdx.x)}});
  }
  best = f.best(best);
  unsigned group = best.token.id, place = f.s.summaries[group].best_place();
  bool close = place == Summary::CLOSE_CALL;
  for (int i = 0; i < OWNED; ++i) close |= scores[i] >= best.score - 2 * ROUGHNESS && i * THREADS + threadIdx.x != group;
  if (__syncthreads_or(close)) return false;
  token.id = group * GROUP_SIZE + place;
  return true;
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

// A score that some token within the cut reaches. Each warp tries its most promising group.
__device__ float opening_score(Finisher& f, Token cut) {
  unsigned promise = 0;
#pragma unroll
  for (int i = 0; i < OWNED; ++i) {
    unsigned group = (i * 32 + threadIdx.x % 32) * WARPS + (threadIdx.x / 32 + threadIdx.x) % WARPS;  // skewed across the banks
    Summary summary = f.s.summaries[group];
    float bound = f.scaled(summary.top) + Noise::most_gumbel(summary.least_hash);
    if (Token{summary.top, int(group * GROUP_SIZE)}.reaches(cut)) promise = max(promise, (key_of(bound) & -GROUPS) | group);
  }
  int first = __reduce_max_sync(FULL_WARP, promise) % GROUPS * GROUP_SIZE + threadIdx.x % 32;
  float best = LEAST_WINNING_SCORE;
#pragma unroll 4
  for (int id = first; id < first + GROUP_SIZE; id += 32) {
    Token token = {f.row.at(id), id};
    float score = f.scaled(token.logit) + Noise::least_gumbel(f.request.noise.rough_hash(id));
    best = fmaxf(best, token.reaches(cut) ? score : best);
  }
  return value_of(__reduce_max_sync(FULL_WARP, f.exchanged(__reduce_max_sync(FULL_WARP, key_of(best)))));
}

// The best bid within the cut, if any reaches the score. By branch and bound: a group's summary bounds its scores.
__device__ Bid best_bid(Finisher& f, Token cut, float to_beat) {
  float temperature = __fdividef(1.f, f.inverse_temperature);
  auto least_logit = [&](Summary summary) { return f.top + (to_beat - Noise::most_gumbel(summary.least_hash)) * temperature; };
  Bid mine = no_bid();
  f.for_tokens(cut, least_logit, [&](Token token) {
    float most = f.scaled(token.logit) + Noise::most_gumbel(f.request.noise.rough_hash(token.id));
    if (most >= fmaxf(to_beat, mine.score)) mine.absorb({f.score(token), token});
  });
  return f.best(mine);
}

// Among the tokens that reach a cut. Their mass is 0 if unknown. Only 1 winner in 1,600 falls 2 short of its logarithm.
__device__ Token race(Finisher& f, Token cut, float mass) {
#pragma unroll 1
  for (bool guessing = mass > 0.f;; guessing = false) {
    float to_beat = guessing ? __logf(mass) - 2.f : f.cached >= 0 ? LEAST_WINNING_SCORE : opening_score(f, cut);
    Bid best = best_bid(f, cut, to_beat);
    if (!guessing || best.score >= to_beat) return best.token;
  }
}

// Top-p needs no cut of its own. If the winner lies outside the nucleus, so does all that ranks after it: race again.
__device__ Token draw_by_races(Finisher& f) {
  Token cut = {min_p_bound(f), LAST_TOKEN};
  if (f.request.top_k)
    if (Token last = top_k_cut(f, f.request.top_k); last.reaches(cut)) cut = last;
  float p = f.request.top_p;
  double total = !(p < 1.f) ? 0. : f.request.needs_whole_mass() ? f.whole_mass(&Summary::mass, LOG2_E * f.inverse_temperature) : f.mass_reaching(cut);
#pragma unroll 1
  for (double mass = total;;) {
    Token winner = race(f, cut, mass);
    if (!(p < 1.f)) return winner;
    cut = {winner.logit, winner.id - 1}, mass = f.mass_reaching(cut);
    if (mass == 0. || mass < p * total) return winner;
    if (f.cached < 0 && mass < CACHED * f.weight(cut.logit)) f.fill_cache(cut);  // none weighs less, so they fit
  }
}
