// Where the first `count` ranks end.

constexpr int BINS_A_NAT = 32;

// Tokens as numbers in the reverse order of their ranks, without the bits that the type of the logits leaves fixed.
struct Order {
  static constexpr int FIXED_BITS = TYPE == FLOAT32 ? 0 : TYPE == BFLOAT16 ? 16 : 13;
  static constexpr int ID_BITS = LAST_TOKEN < 1 << 17 ? 17 : LAST_TOKEN < 1 << 18 ? 18 : 20, ID_MASK = (1 << ID_BITS) - 1;

  __device__ static unsigned long long of(Token token) { return 1ull * (key_of(token.logit) >> FIXED_BITS) << ID_BITS | (ID_MASK - token.id); }

  __device__ static Token token(unsigned long long order) {
    unsigned key = order >> ID_BITS << FIXED_BITS;
    if (int(key) >= 0) key |= (1u << FIXED_BITS) - 1;
    bool minus_zero = key == 0x7fffffffu;  // which lies below every 0, but would compare equal
    return {value_of(key), minus_zero ? ID_MASK : ID_MASK - int(order & ID_MASK)};
  }
};

// By radix selection, the cut that exactly `count` of the tokens of for_each(cut, visit) reach, or else the rough one.
// A sample may hold a token twice, and then a few more reach it.
template <class ForEach>
__device__ Token radix_cut(Finisher& f, int count, Token rough, ForEach for_each) {
  unsigned long long low = Order::of(rough), span = Order::of({f.top, 0}) - low;
#pragma unroll 1
  for (;;) {
    int shift = max(54 - __clzll(span), 0);
    __syncthreads();
    f.s.histogram.clear();
    __syncthreads();
    for_each(Order::token(low), [&](Token token) {
      if (unsigned long long offset = Order::of(token) - low; offset <= span) f.s.histogram.add(offset >> shift);
    });
    __syncthreads();
    int bin = f.s.histogram.find(count);
    low += 1ull * bin << shift, span = (1ull << shift) - 1;
    if (count >= f.s.histogram.fine[bin] || !shift) return Order::token(low);
  }
}

__device__ Token exact_cut(Finisher& f, int count, Token rough) {
  return radix_cut(f, count, rough, [&](Token cut, auto visit) { f.for_tokens(cut, visit); });
}

// A cut that at least `count` of these tokens reach, and not many more.
template <int N>
__device__ Token cut_among(Finisher& f, int count, const Token (&tokens)[N]) {
  f.s.histogram.clear();
  __syncthreads();
  for (Token token : tokens)
    if (float depth = (f.top - token.logit) * BINS_A_NAT; depth < 1023.f) f.s.histogram.add(1023 - int(depth));
  __syncthreads();
  int rank = count, bin = f.s.histogram.find(rank);
  Token rough = {bin ? f.top - (1024.01f - bin) / BINS_A_NAT : LOWEST, LAST_TOKEN};
  if (bin && f.s.histogram.fine[bin] <= 64) return rough;
  return radix_cut(f, count, rough, [&](Token cut, auto visit) {
    for (Token token : tokens)
      if (token.reaches(cut)) visit(token);
  });
}

// At least `count` tokens reach it, since that many groups do.
__device__ Token rough_cut(Finisher& f, int count) {
  Token maxima[OWNED];
  for (int i = 0; i < OWNED; ++i) maxima[i] = {f.own(i).top, int(i * THREADS + threadIdx.x + 1) * GROUP_SIZE - 1};
  return cut_among(f, count, maxima);
}

// At least `count` tokens reach it, unless a sample of the row errs by 3.5 standard deviations.
__device__ Token likely_cut(Finisher& f, int count) {
  int first = CHUNK * int(jittered(threadIdx.x) * f.row.size / (CHUNK * THREADS));
  Chunk chunk = f.row.load(first);
  chunk.mask();
  Token sample[CHUNK];
  for (int n = 0; n < CHUNK; ++n) sample[n] = {chunk[n], first + n};
  float expected = float(count) * (CHUNK * THREADS) / f.row.size;
  return cut_among(f, expected + 3.5f * sqrtf(expected) + CHUNK, sample);
}

// Top-k's cut. It leaves the survivors in the cache, if they fit.
__device__ Token top_k_cut(Finisher& f, int count) {
  Token rough = count <= GROUPS / 2 ? rough_cut(f, count) : likely_cut(f, count);
  if (f.fill_cache(rough) < count) f.fill_cache(rough = {LOWEST, LAST_TOKEN});
  Token exact = exact_cut(f, count, rough);
  return exact.reaches(rough) ? exact : rough;  // the cache knows nothing below the rough cut
}

// Leaves the first `count` ranks in `sorted`. Returns how many those are, since -inf is left out.
__device__ int sort_best(Finisher& f, int count) {
  Shared& s = f.s;
  int listed;
#pragma unroll 1
  for (Token cut = rough_cut(f, count);; cut = exact_cut(f, count, cut)) {
    if (threadIdx.x == 0) s.num_shortlisted = 0;
    f.for_tokens(cut, [&](Token token) {
      if (int slot = atomicAdd(&s.num_shortlisted, 1); slot < THREADS)
        s.shortlist[slot] = {~unsigned(token.id), key_of(token.logit), f.weight(token.logit), f.score(token)};
    });
    __syncthreads();
    if ((listed = s.num_shortlisted) <= THREADS) break;
  }
  auto order = [&](int slot) { return *reinterpret_cast<unsigned long long*>(s.shortlist + slot); };
#pragma unroll 1
  for (int start = threadIdx.x / 32 * 8; start < listed; start += THREADS / 4) {
    int slot = start + threadIdx.x % 32 / 4, rank = 0;
#pragma unroll 4
    for (int other = threadIdx.x % 4; other < listed; other += 4) rank += order(other) > order(slot);
    rank = warp_sum<4>(rank);
    if (slot < listed && rank < count && threadIdx.x % 4 == 0) s.sorted[rank] = s.shortlist[slot];
  }
  __syncthreads();
  return min(listed, count);
}
