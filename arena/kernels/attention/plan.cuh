// How a block finds its work, with no planning step on the host.
//
// Cut the list of all visible tokens into splits of equal length. Sequence b gets the slots from split(begin) + b to
// split(end) + b. They are enough for its pieces, of at most one split's length each.
#pragma once

#include "tile.cuh"

constexpr int WARPS = THREADS / 32;
constexpr int BULK_BYTES = 90 << 20;
static_assert(MOST_SPLITS < THREADS);

struct Piece {
  int sequence, begin, end;  // the sequence's visible tokens
  int index, count;          // among the sequence's pieces
  int first_mailbox;
};

// With pages of one token, `lengths` is kv_indptr and a token is a place in the one list of pages.
struct Sequences {
  const int *lengths, *q_starts;
  int count, window, room;  // `room` is the tokens that the table holds

  __device__ int queries(int b) const { return RAGGED ? min(max(__ldg(q_starts + b + 1) - __ldg(q_starts + b), 0), QUERIES) : QUERIES; }
  __device__ int end(int b) const { return PAGE == 1 ? __ldg(lengths + b + 1) : queries(b) ? min(max(__ldg(lengths + b), 0), room) : 0; }
  __device__ int begin(int b) const { return PAGE == 1 ? __ldg(lengths + b) : max(end(b) - queries(b) + 1 - window, 0); }
  __device__ int visible(int b) const { return max(end(b) - begin(b), 0); }

  // Of this thread's share. The blocks would disagree about such a kv_indptr, and wait for each other for ever.
  __device__ bool are_disordered() const {
    bool found = false;
#pragma unroll 1
    for (int b = threadIdx.x; PAGE == 1 && b < count; b += THREADS) found |= begin(b) < 0 | end(b) < begin(b) | end(b) > room;
    return found;
  }
};

// Tells the compiler that all lanes agree, which frees registers.
__device__ int warp_uniform(int value) { return __shfl_sync(FULL_WARP, value, 0); }

// The piece in this slot. Its index is past the count if the slot is spare.
__device__ Piece plan(int slot, Sequences sequences) {
  __shared__ Piece found;
  __shared__ int warp_totals[WARPS];
  auto consider = [&](int b, int before, int total) {
    // More splits even out a long ragged batch, and cost a short one more than that saves.
    float splits = total > BULK_BYTES / (2 * ROW_BYTES * KV_HEADS) ? MOST_SPLITS : FEW_SPLITS;
    // In units of 2^-32, and a little low, so that rounding makes no split too many.
    unsigned splits_a_token = fminf(__fdividef(splits * 0x0.ffffp32f, total + 1.f), 0x1p32f / SHORTEST_SPLIT);
    auto splits_in = [&](int tokens) { return int(__umulhi(tokens, splits_a_token)); };
    int tokens = sequences.visible(b), first_split = splits_in(before), last_split = splits_in(before + tokens);
    if (first_split <= slot - b && (slot - b <= last_split || b == sequences.count - 1))
      found = {b, sequences.begin(b), sequences.end(b), slot - b - first_split, splits_in(max(tokens - 1, 0)) + 1, 2 * first_split};
    return before + tokens;
  };
  bool disordered = false;
  if (PAGE == 1) {
    int b = min(slot, sequences.count - 1) - threadIdx.x, origin = sequences.begin(0);
    if (b >= 0 && threadIdx.x <= MOST_SPLITS) consider(b, sequences.begin(b) - origin, sequences.begin(sequences.count) - origin);
    disordered = sequences.are_disordered();
  } else {
    int each = (sequences.count + THREADS - 1) / THREADS, first = threadIdx.x * each, last = min(first + each, sequences.count), own = 0;
#pragma unroll 1
    for (int b = first; b < last; ++b) own += sequences.visible(b);
    int before = inclusive_sum(own) - own, total = 0;
    if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = before + own;
    __syncthreads();
    for (int warp = 0; warp < WARPS; ++warp) total += warp_totals[warp], before += warp < threadIdx.x / 32 ? warp_totals[warp] : 0;
#pragma unroll 1
    for (int b = first; b < last; ++b) before = consider(b, before, total);
  }
  disordered = __syncthreads_or(disordered);
  return {warp_uniform(found.sequence), warp_uniform(found.begin), warp_uniform(found.end),
          warp_uniform(disordered ? 0 : found.index), warp_uniform(disordered ? 0 : found.count), warp_uniform(found.first_mailbox)};
}
