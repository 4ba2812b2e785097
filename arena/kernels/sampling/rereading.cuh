// The two ways to read the listed groups again, and the crew's part in them.

// Calls put(slot, token) on the tokens that reach a bound, while the counter leaves room.
template <int BATCH, class Put>
__device__ void gather(Row row, float bound, unsigned listed, int* counter, int room, Shared& s, Put put) {
  auto first_of = [&](unsigned line) { return listed_group(line / LINES, listed, s) * GROUP_SIZE + line % LINES * 32 + threadIdx.x % 8 * 4; };
#pragma unroll 1
  for (unsigned start = threadIdx.x / 32; start < listed * LINES; start += BATCH * TEAMS) {
    unsigned line = start + threadIdx.x % 32 / 8 * WARPS, hits = 0;
    float4 v[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; ++i) v[i] = row.four_at(first_of(line + i * TEAMS));
#pragma unroll
    for (int n = 0; n < 4 * BATCH; ++n) mark(hits, n, (&v[n / 4].x)[n % 4] >= bound);
#pragma unroll 1
    for (int slot = reserve(counter, __popc(hits)); hits && slot < room; ++slot) {
      unsigned n = take_highest(hits);
      put(slot, first_of(line + n / 4 * TEAMS) + n % 4);
    }
  }
}

// Reports the mass and the number of the tokens above each level. A group's sum then counts only those above the last.
__device__ int weigh(Row row, Order order, int listed, Shared& s) {
  float masses[LEVELS] = {};
  int counts[LEVELS] = {}, bytes = 0;
#pragma unroll 1
  for (int start = threadIdx.x / 32; start < listed; start += TEAMS) {
    int group = listed_group(start + threadIdx.x % 32 / 8 * WARPS, listed, s);
    float sum = 0.f;
    row.read(group, [&](float p) {
#pragma unroll
      for (int j = 0; j < LEVELS; ++j) add_if_above(p, order.levels[j], j == LEVELS - 1 ? sum : masses[j], counts[j]);
    });
    masses[LEVELS - 1] += sum, sum = warp_sum<8>(sum);
    if (threadIdx.x % 8 == 0 && group < GROUPS) s.crew.reports.send(0, &s.summary[group].y, sum), bytes += sizeof(sum);
  }
#pragma unroll
  for (int j = 0; j < LEVELS; ++j) masses[j] = TOP_P ? warp_sum(masses[j]) : 0.f, counts[j] = TOP_K ? __reduce_add_sync(FULL_WARP, counts[j]) : 0;
  if (threadIdx.x % 32) return bytes;
  if (TOP_P) s.crew.reports.send(0, s.masses + s.crew.warp(), {masses[0], masses[1], masses[2], masses[3]});
  if (TOP_K) s.crew.reports.send(0, s.counts + s.crew.warp(), {counts[0], counts[1], counts[2], counts[3]});
  return bytes + 16 * (TOP_P + TOP_K);
}

template <bool LISTS>
__device__ void carry_out(Row row, Order order, Shared& s) {
  if (threadIdx.x == 0) s.num_listed = 0;
  __syncthreads();
  float least = LISTS ? order.levels[LEVELS - 1] : just_above(order.levels[0]);
  int listed = list_groups<CREW>(least, s), bytes = 0;
  auto put = [&](int slot, int token) { s.crew.reports.send(0, listed_tokens + slot, token), bytes += sizeof(token); };
  if constexpr (LISTS) gather<8>(row, least, listed, of_block(&s.num_shortlisted, 0), LISTED_TOKENS, s, put);
  else bytes = weigh(row, order, listed, s);
  s.crew.report(bytes);
}

__device__ void serve(Row row, Shared& s) {
  s.crew.serve([&](Order order) { TOP_K && order.levels[0] < 0.f ? carry_out<true>(row, order, s) : carry_out<false>(row, order, s); });
}

// The first block's end. A barrier must come before each call.
struct Orders {
  int given = 0;

  // Into `listed_tokens`. Returns their number, which may be more than fit.
  __device__ int list_tokens(Row row, float level, Shared& s) {
    if (threadIdx.x == 0) s.num_shortlisted = 0;
    __syncthreads();
    give<true>(row, {-1.f, 0.f, 0.f, level}, s);
    return s.num_shortlisted;
  }

  __device__ void weigh_above(Row row, Order order, Tally (&above)[LEVELS], Shared& s) {
    give<false>(row, order, s);
    float4 masses = {};
    int4 counts = {};
#pragma unroll
    for (int i = threadIdx.x % 32, n = 0; n < REPORTS && i < REPORTS; i += 32, n += 32)
      for (int j = 0; j < LEVELS; ++j) (&masses.x)[j] += TOP_P ? (&s.masses[i].x)[j] : 0.f, (&counts.x)[j] += TOP_K ? (&s.counts[i].x)[j] : 0;
#pragma unroll
    for (int j = 0; j < LEVELS; ++j) above[j] = Totals::of_lanes<32>({(&counts.x)[j], 0, (&masses.x)[j], 0.f});
  }

  template <bool LISTS>
  __device__ void give(Row row, Order order, Shared& s) {
    s.crew.give(order);
    carry_out<LISTS>(row, order, s);
    s.crew.reports.wait(given++);
  }
};
