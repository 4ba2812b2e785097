// The pass of warps that share their tiles. Together they copy each into shared memory, several steps ahead. The tiles of a
// step share one barrier and one rescaling.
#pragma once

#include "attend.cuh"

#if STAGES
struct __align__(16) Stage {
  // Padded, so that the lanes of a load meet different banks.
  char keys[TILE][ROW_BYTES + 64], values[TILE][ROW_BYTES + 16];

  template <int STRIDE, class Address>
  __device__ static void start_copying(char (&to)[TILE][STRIDE], Address address_of) {
    constexpr int RUNS = ROW_BYTES / 16, COPIERS = 32 * SHARERS;
#pragma unroll
    for (unsigned i = 0, run = threadIdx.x % COPIERS; i < TILE * RUNS && run < TILE * RUNS; i += COPIERS, run += COPIERS)
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to[run / RUNS] + run % RUNS * 16)),
                   "l"(at_offset(address_of(run / RUNS), run % RUNS * 16, 0, 16)) : "memory");
  }
};

struct Tiles {
  Tile all[STEP_TILES];
};

__device__ void attend_staged(Piece piece, const QueryRow (&rows)[SETS], unsigned window, Cache k_cache, Cache v_cache, const int* table,
                              Scaling scaling, OnlineSoftmax (&softmax)[SETS], Stage* stages) {
  Turns turns(piece);
  int first = turns.first, stride = turns.stride, stream = turns.stream;
  if (first >= piece.end) return;
  stages += stream * STAGES * STEP_TILES;
  auto tiles_at = [&](int steps) {
    Tiles tiles;
    for (int i = 0; i < STEP_TILES; ++i) tiles.all[i] = Tile(first + (steps * STEP_TILES + i) * stride, piece, table);
    return tiles;
  };
  auto start_copying = [&](Tiles tiles, Stage* to) {
#pragma unroll
    for (int i = 0; i < STEP_TILES && tiles.all->first < piece.end; ++i)
      Stage::start_copying(to[i].keys, tiles.all[i].in(k_cache, piece)), Stage::start_copying(to[i].values, tiles.all[i].in(v_cache, piece));
    asm volatile("cp.async.commit_group;");
  };
  Query queries[SETS];
  Scaling scales[SETS];
  float scores[SETS][4 * STEP_TILES];
  for (int set = 0; set < SETS; ++set) queries[set].read(rows[set].address);
  Tiles early[STAGES];
#pragma unroll
  for (int i = 0; i < STAGES; ++i) early[i] = tiles_at(i);
#pragma unroll
  for (int i = 0; i < STAGES - 1; ++i) start_copying(early[i], stages + i * STEP_TILES);
  for (int set = 0; set < SETS; ++set) scales[set] = {scaling.scale * queries[set].narrow(), scaling.cap};
  Tiles ahead = early[STAGES - 1];
#pragma unroll 1
  for (unsigned step = 0; first < piece.end; first += STEP_TILES * stride, ++step) {
    asm volatile("cp.async.wait_group %0; bar.sync %1, %2;" ::"n"(STAGES - 2), "r"(1 + stream), "n"(32 * SHARERS) : "memory");
    Stage* stage = stages + step % STAGES * STEP_TILES;
#pragma unroll
    for (int i = 0; i < STEP_TILES; ++i) {
      Keys keys;
      keys.read([&](int n) { return shared_address(stage[i].keys[n]); });
      if (i == 0) start_copying(ahead, stages + (step + STAGES - 1) % STAGES * STEP_TILES), ahead = tiles_at(STAGES);
      keys.score(queries, scores, 4 * i);
    }
#pragma unroll
    for (int i = 0; i < STEP_TILES; ++i) {
      Values values;
      values.read([&](int n) { return shared_address(stage[i].values[n]); });
#pragma unroll
      for (int set = 0; set < SETS && i == 0; ++set)
        softmax[set].weigh(scores[set], scales[set], [&](int tile, int n) { return rows[set].sees(first + tile * stride + n, window); });
#pragma unroll
      for (int set = 0; set < SETS; ++set) softmax[set].add(scores[set] + 4 * i, values);
    }
  }
}
#endif
