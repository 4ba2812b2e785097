// One warp's pass over its tiles of a piece, which it loads straight into registers.
#pragma once

#include "memory.cuh"
#include "plan.cuh"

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

  Tile() = default;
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
    for (int i = 0; i < HEAD_BYTES && first < piece.end; i += 128) prefetch_l2(row + i);
  }
};

// This lane's row of one set. It sees `window` tokens up to `last_seen`.
struct QueryRow {
  const char* address;
  int last_seen;

  __device__ bool sees(int token, unsigned window) const { return unsigned(last_seen - token) < window; }
};

// The pieces of a sequence, and their streams, take its tiles in turn.
struct Turns {
  int stream, first, stride;

  __device__ Turns(Piece piece) : stream(warp_uniform(threadIdx.x / 32 / SHARERS)), stride(piece.count * STREAMS * TILE) {
    first = (PAGE == 1 ? piece.begin : piece.begin & -TILE) + (piece.index * STREAMS + stream) * TILE;
  }
};

__device__ void attend(Piece piece, const QueryRow (&rows)[SETS], unsigned window, Cache k_cache, Cache v_cache, const int* table,
                       Scaling scaling, OnlineSoftmax (&softmax)[SETS]) {
  Turns turns(piece);
  int first = turns.first, stride = turns.stride;
  if (first >= piece.end) return;
  auto tile_at = [&](int steps) { return Tile(first + steps * stride, piece, table); };
  constexpr bool AHEAD = FLOAT8 && PAGE > 1;  // its tiles alone keep too few bytes in flight
  Tile tile = tile_at(0), next = tile_at(1), later = tile_at(2);
  Query queries[SETS];
  Keys keys;
  Values values;
  Scaling scales[SETS];
  float scores[SETS][4];
  for (int set = 0; set < SETS; ++set) queries[set].read(rows[set].address);
  keys.read(tile.in(k_cache, piece)), values.read(tile.in(v_cache, piece));
  if (AHEAD) next.prefetch(k_cache, v_cache, piece);
  for (int set = 0; set < SETS; ++set) scales[set] = {scaling.scale * queries[set].narrow(), scaling.cap};
  auto absorb = [&](bool all_seen) {
#pragma unroll
    for (int set = 0; set < SETS; ++set) {
      softmax[set].weigh(scores[set], scales[set], [&](int, int n) { return all_seen || rows[set].sees(first + n, window); });
      softmax[set].add(scores[set], values);
    }
  };
#pragma unroll 1
  for (; first + stride < piece.end; first += stride) {
    keys.score(queries, scores);
    // Loads return in order, so the pages must be asked for ahead of the keys.
    tile = next, next = AHEAD ? later : tile_at(2), later = tile_at(3);
    keys.read(tile.in(k_cache, piece));
    if (AHEAD) next.prefetch(k_cache, v_cache, piece);
    absorb(PAGE == 1);
    values.read(tile.in(v_cache, piece));
  }
  keys.score(queries, scores);
  absorb(false);
}
