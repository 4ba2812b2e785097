// Reading many groups again, alone or with the crew.

// Whether the crew stands by. All its warps judge the same line, and so agree without a message.
__device__ bool looks_flat(float middle_prob, Row row) {
  return CLUSTER > 1 && __popc(__ballot_sync(FULL_WARP, middle_prob * row.size > 0.005f)) >= 12;
}

// Calls put(slot, token) on the tokens of `count` groups that reach a bound, while the counter leaves room.
template <int BATCH, class Group, class Put>
__device__ void gather(Row row, float bound, Group group_at, unsigned count, int* counter, int room, Put put) {
  auto first_of = [&](unsigned line) {
    return (line < count * LINES ? group_at(line / LINES) : GROUPS) * GROUP_SIZE + line % LINES * 32 + threadIdx.x % 8 * 4;
  };
#pragma unroll 1
  for (unsigned start = threadIdx.x / 32 * 4; start < count * LINES; start += BATCH * TEAMS) {
    unsigned line = start + threadIdx.x % 32 / 8, hits = 0;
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

// Lists the tokens that reach a bound, by this block alone. Returns their number, which is more than `room` if they did
// not fit. Both lists must be empty.
__device__ int list_tokens(Row row, float bound, int room, Shared& s) {
  int listed = list_groups(bound, s);
  if (listed > room) return listed;
  auto put = [](int slot, int token) { listed_tokens[slot] = token; };
  gather<4>(row, bound, [&](unsigned slot) { return s.listed[slot]; }, listed, &s.num_shortlisted, room, put);
  __syncthreads();
  return s.num_shortlisted;
}

__device__ int own_group(unsigned n) { return n * CLUSTER + blockIdx.x % CLUSTER; }

// A block's part of an order to list.
__device__ void list_own(Row row, float level, Shared& s) {
  int bytes = 0;
  auto put = [&](int slot, int token) { s.crew.reports.send(0, listed_tokens + slot, token), bytes += sizeof(token); };
  gather<4>(row, level, own_group, GROUPS / CLUSTER, of_block(&s.num_shortlisted, 0), LISTED_TOKENS, put);
  s.crew.report(bytes);
}

// And of one to weigh. Each group's sum then counts only the tokens above the level.
__device__ void weigh_own(Row row, float level, Shared& s) {
  float mass = 0.f;
  int count = 0, bytes = 0;
#pragma unroll 1
  for (int n = threadIdx.x / 8; n < GROUPS / CLUSTER; n += TEAMS) {
    float sum = 0.f;
    row.read(own_group(n), [&](float p) { add_if_above(p, level, sum, count); });
    mass += sum, sum = warp_sum<8>(sum);
    if (threadIdx.x % 8 == 0) s.crew.reports.send(0, &s.summary[own_group(n)].y, sum), bytes += sizeof(sum);
  }
  Tally of_warp = warp_total<32>({count, 0, mass, 0.f});
  if (threadIdx.x % 32 == 0) s.crew.reports.send(0, s.parts + s.crew.warp(), {of_warp.lightest, of_warp.fewest}), bytes += sizeof(Choice);
  s.crew.report(bytes);
}

__device__ void serve(Row row, Shared& s) {
  s.crew.serve([&](Order order) { TOP_K && order.task == Order::LIST ? list_own(row, order.level, s) : weigh_own(row, order.level, s); });
}

// The first block's end. A barrier must come before each call.
struct Helpers {
  bool standing_by;
  int orders = 0;

  __device__ int list(Row row, float level, Shared& s) {
    if (threadIdx.x == 0) s.num_listed = s.num_shortlisted = 0;
    __syncthreads();
    if (!standing_by) return list_tokens(row, level, LISTED_TOKENS, s);
    s.crew.give({Order::LIST, level});
    list_own(row, level, s);
    s.crew.reports.wait(orders++);
    return s.num_shortlisted;
  }

  // Needs them standing by.
  __device__ Tally weigh(Row row, float level, Shared& s) {
    s.crew.give({Order::WEIGH, level});
    weigh_own(row, level, s);
    s.crew.reports.wait(orders++);
    Tally mine = {};
#pragma unroll
    for (int i = threadIdx.x % 32, n = 0; n < REPORTS; i += 32, n += 32) mine.fewest += s.parts[i].index, mine.lightest += s.parts[i].weight;
    Tally all = warp_total<32>(mine);
    return {all.fewest, all.fewest, all.lightest, all.lightest};
  }
};
