// The pass of warps that share their tiles. Together they copy each into shared memory, several tiles ahead.

struct __align__(16) Stage {
  // Padded, so that the lanes of a load meet different banks.
  char keys[TILE][ROW_BYTES + 64], values[TILE][ROW_BYTES + 16];

  template <int STRIDE, class Address>
  __device__ static void start_copying(char (&to)[TILE][STRIDE], Address address_of) {
    constexpr int RUNS = ROW_BYTES / 16, COPIERS = 32 * SHARERS;
#pragma unroll
    for (unsigned i = 0, run = threadIdx.x % COPIERS; i < TILE * RUNS && run < TILE * RUNS; i += COPIERS, run += COPIERS)
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to[run / RUNS] + run % RUNS * 16)),
                   "l"(address_of(run / RUNS) + run % RUNS * 16) : "memory");
  }
};

__device__ void attend_staged(Piece piece, const QueryRow (&rows)[SETS], unsigned window, Cache k_cache, Cache v_cache, const int* table,
                              float scale, OnlineSoftmax (&softmax)[SETS], Stage* stages) {
  Turns turns(piece);
  int first = turns.first, stride = turns.stride, stream = turns.stream;
  if (first >= piece.end) return;
  stages += stream * STAGES;
  auto tile_at = [&](int steps) { return Tile(first + steps * stride, piece, table); };
  auto start_copying = [&](Tile tile, Stage& stage) {
    if (tile.first < piece.end) Stage::start_copying(stage.keys, tile.in(k_cache, piece)), Stage::start_copying(stage.values, tile.in(v_cache, piece));
    asm volatile("cp.async.commit_group;");
  };
  Query queries[SETS];
  float scales[SETS], scores[SETS][4];
  for (int set = 0; set < SETS; ++set) queries[set].read(rows[set].address);
  Tile early[STAGES];
#pragma unroll
  for (int i = 0; i < STAGES; ++i) early[i] = tile_at(i);
#pragma unroll
  for (int i = 0; i < STAGES - 1; ++i) start_copying(early[i], stages[i]);
  for (int set = 0; set < SETS; ++set) scales[set] = FLOAT8 ? scale * queries[set].narrow() : scale;
  Tile ahead = early[STAGES - 1];
#pragma unroll 1
  for (unsigned step = 0; first < piece.end; first += stride, ++step) {
    asm volatile("cp.async.wait_group %0; bar.sync %1, %2;" ::"n"(STAGES - 2), "r"(1 + stream), "n"(32 * SHARERS) : "memory");
    Stage& stage = stages[step % STAGES];
    Keys keys;
    Values values;
    keys.read([&](int n) { return shared_address(stage.keys[n]); });
    start_copying(ahead, stages[(step + STAGES - 1) % STAGES]), ahead = tile_at(STAGES);
    keys.score(queries, scores);
    values.read([&](int n) { return shared_address(stage.values[n]); });
#pragma unroll
    for (int set = 0; set < SETS; ++set)
      softmax[set].add(scores[set], values, scales[set], [&](int n) { return unsigned(rows[set].last_seen - first - n) < window; });
  }
}
