// One warp's pass over its tiles of a piece.

constexpr int STREAMS = WARPS / SHARERS;  // of tiles in a block; SHARERS warps, with different rows, follow each

// One head's keys or values. Strides are in bytes.
struct Cache {
  const char* start;
  unsigned page_stride, token_stride;
};

// A tile lies within one page, or else its first 16 lanes each hold the page of a token. Beyond the piece's ends it
// repeats a token, since a weight of zero would not silence a NaN.
struct Tile {
  int first;
  unsigned page;

  __device__ Tile(int first, Piece piece, const int* table) : first(first) {
    unsigned token = min(PAGE == 1 ? first + int(threadIdx.x % TILE) : first, piece.end - 1);
    page = __ldg(table + token / PAGE);
  }

  __device__ auto in(Cache cache, Piece piece) const {
    return [=, *this](int n) {
      if (PAGE == 1) return cache.start + 1ull * __shfl_sync(FULL_WARP, page, n) * cache.page_stride;
      unsigned token = min(max(first + n, piece.begin), piece.end - 1);
      return cache.start + 1ull * page * cache.page_stride + 1ull * (token % PAGE) * cache.token_stride;
    };
  }

  __device__ void prefetch(Cache keys, Cache values, Piece piece) const {
    const char* row = in(threadIdx.x & TILE ? values : keys, piece)(threadIdx.x % TILE);
    for (int i = 0; i < ROW_BYTES && first < piece.end; i += 128) prefetch_l2(row + i);
  }
};

// The pieces of a sequence, and their streams, take its tiles in turn. This lane's row sees `window` tokens up to `last_seen`.
__device__ OnlineSoftmax attend(Piece piece, const char* query_row, int last_seen, unsigned window, Cache k_cache, Cache v_cache,
                                const int* table, float scale) {
  int stream = warp_uniform(threadIdx.x / 32 / SHARERS), stride = piece.count * STREAMS * TILE;
  int first = (PAGE == 1 ? piece.begin : piece.begin & -TILE) + (piece.index * STREAMS + stream) * TILE;
  OnlineSoftmax softmax;
  if (first >= piece.end) return softmax;
  Tile tile(first, piece, table), next(first + stride, piece, table), later(first + 2 * stride, piece, table);
  Query query;
  Keys keys;
  Values values;
  query.read(query_row);
  keys.read(tile.in(k_cache, piece)), values.read(tile.in(v_cache, piece));
  bool prefetches = AHEAD && threadIdx.x / 32 % SHARERS == 0;
  if (prefetches) next.prefetch(k_cache, v_cache, piece);
  if (FLOAT8) scale *= query.narrow();
  auto sees = [&](int n) { return unsigned(last_seen - first - n) < window; };
  float scores[4];
#pragma unroll 1
  for (; first + stride < piece.end; first += stride) {
    keys.score(query, scores);
    // Loads return in order, so the pages must be asked for ahead of the keys.
    tile = next, next = AHEAD ? later : Tile(first + 2 * stride, piece, table), later = Tile(first + 3 * stride, piece, table);
    keys.read(tile.in(k_cache, piece));
    if (prefetches) next.prefetch(k_cache, v_cache, piece);
    softmax.add(scores, values, scale, [&](int n) { return PAGE == 1 || sees(n); });
    values.read(tile.in(v_cache, piece));
  }
  keys.score(query, scores);
  softmax.add(scores, values, scale, sees);
  return softmax;
}
