// Rereading a flat row with the whole cluster, if its other blocks stand by.

// All warps of the cluster judge the same line, and so agree without a message.
__device__ bool looks_flat(float middle_prob, Row row) {
  return CLUSTER > 1 && __popc(__ballot_sync(FULL_WARP, middle_prob * row.size > 0.005f)) >= 12;
}

__device__ int own_group(unsigned n) { return n * CLUSTER + blockIdx.x % CLUSTER; }

// A block's part of an order to list.
__device__ void list_own(Row row, float level, Shared& s) {
  int bytes = 0;
  auto put = [&](int slot, int token, float) { s.crew.reports.send(0, listed_tokens + slot, token), bytes += sizeof(token); };
  auto reserve_in_first = [&](int items) { return reserve(of_block(&s.num_shortlisted, 0), items); };
  gather(row, level, own_group, GROUPS / CLUSTER, LISTED_TOKENS, reserve_in_first, put);
  s.crew.report(bytes);
}

// And of one to weigh. Each group's sum then counts only the tokens above the level.
__device__ void weigh_own(Row row, float level, Shared& s) {
  Tally mine = {};
  int bytes = 0;
#pragma unroll 1
  for (int n = threadIdx.x / 8; n < GROUPS / CLUSTER; n += TEAMS) {
    Tally own = weigh_group(row, own_group(n), level);
    mine.count += own.count, mine.mass += own.mass;
    float sum = warp_sum<8>(own.mass);
    if (threadIdx.x % 8 == 0) s.crew.reports.send(0, &s.summary[own_group(n)].y, sum), bytes += sizeof(sum);
  }
  mine = warp_total(mine);
  if (threadIdx.x % 32 == 0) s.crew.reports.send(0, s.reports + s.crew.warp(), mine), bytes += sizeof(mine);
  s.crew.report(bytes);
}

__device__ void serve(Row row, Shared& s) {
  s.crew.serve([&](Order order) { TOP_K && order.task == Order::LIST ? list_own(row, order.level, s) : weigh_own(row, order.level, s); });
}

// The first block's end.
struct Helpers {
  bool standing_by;
  int orders = 0;

  // Fills listed_tokens with those that reach a level. Returns their number, even if they did not fit.
  __device__ int list(Row row, float level, Shared& s) {
    __syncthreads();
    empty_lists(s);
    if (!standing_by) {
      int listed = list_groups([&](float2 summary) { return summary.x >= level; }, s);
      return gather_listed(row, level, listed, LISTED_TOKENS, [](int slot, int token, float) { listed_tokens[slot] = token; }, s);
    }
    s.crew.give({Order::LIST, level});
    list_own(row, level, s);
    s.crew.reports.wait(orders++);
    return s.num_shortlisted;
  }

  // The tokens above a level. If they stand by, it raises the bar to that.
  __device__ Tally weigh(Row row, float level, bool raise_bar, Shared& s) {
    if (!standing_by) return weigh_alone(row, level, raise_bar ? Reading::ALL_AND_RAISE_BAR : Reading::UNCLEAR, s);
    __syncthreads();
    s.crew.give({Order::WEIGH, level});
    weigh_own(row, level, s);
    s.crew.reports.wait(orders++);
    Tally mine = {};
#pragma unroll
    for (int i = threadIdx.x % 32, n = 0; n < REPORTS; i += 32, n += 32) mine.count += s.reports[i].count, mine.mass += s.reports[i].mass;
    return warp_total(mine);
  }
};
