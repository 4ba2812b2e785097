// When rows wait for the card, helpers cannot stay, and the first block alone would be slow to list a flat row.
// So before they go, all blocks offer it their own largest tokens, which they have just read.

constexpr int ROOM_TO_OFFER = LISTED_TOKENS / CLUSTER;

// Whether a flat row will need a long list, for its large k or its ties, and has no trend that would favour one block.
// All warps of the cluster judge the same two lines.
__device__ bool looks_worth_offering(float first_prob, float middle_prob, int k) {
  int larger = __popc(__ballot_sync(FULL_WARP, first_prob > middle_prob));
  int smaller = __popc(__ballot_sync(FULL_WARP, first_prob < middle_prob));
  bool has_ties = larger + smaller <= 30, has_trend = max(larger, smaller) > 25;
  return larger + smaller && !has_trend && (k > SHORTLISTED / 2 || has_ties) && k <= LISTED_TOKENS * 2 / 5;
}

// `top` is the thread's largest token. A block's level is below the cut, unless it has far more than its share of the top k.
__device__ void offer(Row row, int k, float top, Shared& s) {
  constexpr int TOKENS_A_THREAD = GROUPS * GROUP_SIZE / (CLUSTER * THREADS);
  float missed = __expf(-__fdividef(k, row.size) * TOKENS_A_THREAD), expected = THREADS * (1.f - missed);
  int wanted = expected + 4.5f * __powf(expected * missed, 0.5f) + 4.f;
  unsigned bits[] = {__float_as_uint(top)};
  if (threadIdx.x == 0) s.num_shortlisted = 0;
  unsigned level = max(level_of_rank(bits, wanted, s), 1u);

  int bytes = 0, rank = s.crew.rank();
  auto streamed_group = [&](unsigned n) { return (n / TEAMS * CLUSTER + rank) * TEAMS + n % TEAMS; };
  auto reserve = [&](int items) { return items ? fetch_add(&s.num_shortlisted, items) : 0; };
  auto put = [&](int slot, int token, float) { s.crew.reports.send(0, listed_tokens + slot * CLUSTER + rank, token), bytes += sizeof(token); };
  gather(row, __uint_as_float(level), streamed_group, GROUPS / CLUSTER, ROOM_TO_OFFER, reserve, put);
  __syncthreads();
  if (threadIdx.x == 0) s.crew.reports.send(0, s.offers + rank, {s.num_shortlisted, level}), bytes += sizeof(Offer);
  s.crew.report(bytes);
}

// Fails if an offer did not fit, or its level was above the cut. That depends on the row alone, so it biases nothing.
__device__ bool sample_from_offers(Row row, int k, float p, long long* sample, Shared& s) {
  s.crew.reports.wait();
  Offer offer = s.offers[threadIdx.x % CLUSTER];
  if (__any_sync(FULL_WARP, offer.count > ROOM_TO_OFFER)) return false;
  return sample_from_list({row, offer.count * CLUSTER}, k, p, __reduce_max_sync(FULL_WARP, offer.level), sample, s);
}
