// Flat rows, where the summaries settle little. A sample of the row tells roughly where a cut lies.

constexpr int SAMPLED = 16;  // tokens for a thread

// Whether the maxima from `bound` up, which is as much as top-k is sure to keep, hold little of the row's mass.
__device__ bool is_flat(float bound, Shared& s) {
  float excess = 0.f;
  for (int i = 0; i < OWNED; ++i) {
    float2 summary = s.summary[i * THREADS + threadIdx.x];
    excess += (summary.x >= bound ? summary.x : 0.f) - 0.2f * summary.y;
  }
  return block_sum(excess, s.sums[0]) < 0.f;
}

// Bits of floats.
struct Bracket {
  int low, high;
  bool tied;  // one value fills much of it
};

// Likely to hold the level above which lies this share of the tokens, or of their mass.
__device__ Bracket bracket_of(Row row, float share, bool by_mass, Shared& s) {
  constexpr float WHOLE = 0x1p24f;
  int bits[SAMPLED];
  for (int i = 0; i < SAMPLED; i += 4) {
    unsigned slot = i / 4 * THREADS + threadIdx.x;
    float place = slot + (slot * 0x9E3779B9u >> 8) * 0x1p-24f;  // uneven, in case the row is periodic
    float4 four = row.four_at(4 * int(place * row.size / (SAMPLED * THREADS)));
    memcpy(bits + i, &four, sizeof(four));
  }
  unsigned least = ~0u, most = 0;
  float mass = 0.f;
  for (int own : bits) least = min(least, own - 1u), most = max(most, own), mass += __int_as_float(own);
  uint4 of_warp = {__reduce_min_sync(FULL_WARP, least), __reduce_max_sync(FULL_WARP, most), __float_as_uint(warp_sum(mass))};
  __syncthreads();
  if (threadIdx.x % 32 == 0) s.finalists[0][threadIdx.x / 32] = of_warp;
  s.histogram.clear();
  __syncthreads();
  of_warp = s.finalists[0][threadIdx.x % WARPS];
  least = __reduce_min_sync(FULL_WARP, of_warp.x) + 1, most = __reduce_max_sync(FULL_WARP, of_warp.y);
  float scale = __fdividef(WHOLE, warp_sum<WARPS>(__uint_as_float(of_warp.z)));
  int shift = max(22 - __clz(most - least), 0);
  for (int own : bits)
    if (own) s.histogram.add(own - least >> shift, by_mass ? __int_as_float(own) * scale : WHOLE / (SAMPLED * THREADS));
  __syncthreads();
  float spread = sqrtf(share * (1.f - share) / (SAMPLED * THREADS));
  float margin = by_mass ? 7.f * spread + 0.12f * fminf(share, 1.f - share) : 5.f * spread;
  int fewer = fmaxf((share - margin) * WHOLE, 1.f), more = (share + margin) * WHOLE;
  int upper = s.histogram.find(fewer), lower = s.histogram.find(more);
  return {int(least + (lower << shift)), int(least + (upper + 1 << shift) - 1), s.histogram.fine[lower] + s.histogram.fine[upper] > WHOLE / 12};
}

// What is known of top-p's cut, beyond the summaries.
struct Cut {
  float bar = 0.f;      // the sums leave out tokens up to this
  float refused = 0.f;  // the filter refuses tokens up to this
  float kept = 2.f;     // and keeps those above this
};

// One pass leaves only a few tokens in doubt, unless the sample has misled. It weighs the bracket in 1,024 bins.
__device__ void locate_nucleus(Row row, float p, float allowance, Cut& cut, Shared& s) {
  constexpr float UNIT = 0x1p30f;
  constexpr int ROUNDING = 1 << 14;
  Bracket bracket = bracket_of(row, p, true, s);
  if (bracket.tied) return;
  unsigned span = bracket.high - bracket.low;
  int shift = max(22 - __clz(span), 0);
  float low = __int_as_float(bracket.low), mine = 0.f, *sums = reinterpret_cast<float*>(s.listed);
  __syncthreads();
  s.histogram.clear();
  __syncthreads();
#pragma unroll 1
  for (int first = threadIdx.x / 8; first < GROUPS; first += 2 * TEAMS) {
    constexpr int HELD_LINES = LINES < 4 ? LINES : 4;
    float sum[2] = {};
    for (int line = 0; line < LINES; line += HELD_LINES) {
      float4 held[2][HELD_LINES];  // loads cannot pass an atomic, so they all come first
#pragma unroll
      for (int n = 0; n < 2 * HELD_LINES; ++n)
        held[n % 2][n / 2] = row.four_at(line + n / 2 < LINES ? Row::token(first + n % 2 * TEAMS, 4 * (line + n / 2)) : row.size);
#pragma unroll
      for (int n = 0; n < 8 * HELD_LINES; ++n) {
        float prob = (&held[n / 4 % 2][n / 8].x)[n % 4];
        unsigned offset = __float_as_int(prob) - bracket.low;
        if (prob >= low) sum[n / 4 % 2] += prob;
        if (offset <= span) atomicAdd(s.histogram.fine + (offset >> shift), __float2int_rn(prob * UNIT));
      }
    }
    for (int i = 0; i < 2; ++i) {
      mine += sum[i], sum[i] = warp_sum<8>(sum[i]);
      if (threadIdx.x % 8 == 0) sums[first + i * TEAMS] = sum[i];
    }
  }
  float from_low = block_sum(mine, s.sums[1]);
  for (int bin = threadIdx.x; bin < 1024; bin += THREADS) s.histogram.coarse[bin / 32] = __reduce_add_sync(FULL_WARP, s.histogram.fine[bin]);
  __syncthreads();
  int inside = __reduce_add_sync(FULL_WARP, s.histogram.coarse[threadIdx.x % 32]), surplus = (from_low - allowance) * UNIT;
  int fewer = inside - surplus - ROUNDING, more = max(inside - surplus + ROUNDING, 1);
  if (fewer > 0) cut.kept = __int_as_float(bracket.low + (s.histogram.find(fewer) + 1 << shift) - 1);
  if (surplus <= ROUNDING) return;
  cut.refused = fmaxf(cut.refused, __int_as_float(bracket.low + min(s.histogram.find(more) << shift, span) - 1));
  if (low <= cut.bar) return;
  cut.bar = __int_as_float(bracket.low - 1);
  for (int i = threadIdx.x; i < GROUPS; i += THREADS) s.summary[i].y = sums[i];
}
