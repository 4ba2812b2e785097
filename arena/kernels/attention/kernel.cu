// Split-KV decode attention that plans itself.
//
// Cut the list of all tokens into splits of equal length. Sequence b gets the slots from split(begin) + b to
// split(end) + b. They are enough for its pieces, of at most one split's length each, and a block can find its own
// from kv_indptr alone. A block attends to one piece for one cache head, and the last pieces merge the partial results.
// A block waits only for blocks that have started, so any number of multiprocessors will do.
//
// The launcher defines THREADS, KV_HEADS, GROUP (query heads for each cache head), MOST_SPLITS and SHORTEST_SPLIT.

#include "memory.cuh"
#include "tile.cuh"
#include "merge.cuh"

constexpr int WARPS = THREADS / 32;
// A unit is one cache head with up to HEADS of its query heads.
constexpr int UNITS_A_HEAD = (GROUP + HEADS - 1) / HEADS, UNITS = KV_HEADS * UNITS_A_HEAD;
constexpr int MOST_MERGERS = 16;
constexpr int PREFETCHED_INDICES = 1 << 16;  // before their number is known; the list may be padded
static_assert(MOST_SPLITS < THREADS);

struct Piece {
  int sequence, begin, end;  // the sequence's tokens
  int index, count;          // among the sequence's pieces
  int first_mailbox;
};

// All zeros between launches.
struct Scratch {
  uint4 mailboxes[2 * MOST_SPLITS][UNITS][SLICES];
  unsigned tickets[2 * MOST_SPLITS][UNITS];
};

// Tells the compiler that all lanes agree, which frees registers.
__device__ int warp_uniform(int value) { return __shfl_sync(FULL_WARP, value, 0); }

// The piece in this slot. Its index is past the count if the slot is spare.
__device__ Piece plan(int slot, const int* indptr, int batch_size) {
  __shared__ Piece found;
  int b = min(slot, batch_size - 1) - threadIdx.x;
  if (b >= 0 && threadIdx.x <= MOST_SPLITS) {
    int origin = __ldg(indptr), total = __ldg(indptr + batch_size) - origin;
    int begin = __ldg(indptr + b), end = __ldg(indptr + b + 1);
    // In units of 2^-32, and a little low, so that rounding makes no split too many.
    unsigned splits_a_token = fminf(__fdividef(MOST_SPLITS * 0x0.ffffp32f, total + 1.f), 0x1p32f / SHORTEST_SPLIT);
    auto splits_in = [&](int tokens) { return int(__umulhi(tokens, splits_a_token)); };
    int first_split = splits_in(begin - origin), last_split = splits_in(end - origin);
    if (first_split <= slot - b && (slot - b <= last_split || b == batch_size - 1))
      found = {b, begin, end, slot - b - first_split, splits_in(max(end - begin - 1, 0)) + 1, 2 * first_split};
  }
  __syncthreads();
  return {warp_uniform(found.sequence), warp_uniform(found.begin), warp_uniform(found.end),
          warp_uniform(found.index),    warp_uniform(found.count), warp_uniform(found.first_mailbox)};
}

// The pieces of a sequence, and their warps, take its tiles in turn.
__device__ OnlineSoftmax attend(Piece piece, const char* query_row, Cache k_cache, Cache v_cache, const int* indices, float scale) {
  int lane = threadIdx.x % 32, warp = warp_uniform(threadIdx.x / 32);
  int tile = piece.begin + (piece.index * WARPS + warp) * TILE, stride = piece.count * WARPS * TILE;
  OnlineSoftmax softmax;
  if (tile >= piece.end) return softmax;
  // Past the end it repeats the last page: a weight of zero would not silence another page's NaN.
  auto pages_at = [&](int token) { return __ldg(indices + min(token + lane % TILE, piece.end - 1)); };
  int pages = pages_at(tile), next_pages = pages_at(tile + stride);
  Quarter query;
  Keys keys;
  Values values;
  query.read(query_row);
  keys.read(k_cache, pages), values.read(v_cache, pages);
  float scores[4];
#pragma unroll 1
  for (; tile + stride < piece.end; tile += stride) {
    keys.score(query, scores);
    // Loads return in order, so the pages must be asked for ahead of the keys.
    pages = next_pages, next_pages = pages_at(tile + 2 * stride);
    keys.read(k_cache, pages);
    softmax.add(scores, values, scale, TILE);
    values.read(v_cache, pages);
  }
  keys.score(query, scores);
  softmax.add(scores, values, scale, piece.end - tile);
  return softmax;
}

// The last 2^log_count pieces of a sequence each merge a share of the slices. That is safe only once the very last
// has started. So it takes a ticket for each share as it starts, and the share's own piece takes one as it ends:
// whichever comes second does the work.
struct Mergers {
  int log_count, count, mine;  // `mine` is negative for an earlier piece
  unsigned* tickets;

  __device__ Mergers(Piece piece, Scratch* scratch, int unit) {
    log_count = piece.count < 8 ? 0 : 31 - __clz(min(piece.count / 3, MOST_MERGERS));
    count = 1 << log_count, mine = piece.index - (piece.count - count);
    tickets = &scratch->tickets[piece.first_mailbox + piece.count - count][unit];
  }

  // Thread i learns whether it came second for share i.
  __device__ unsigned take_ticket(bool starting) const {
    int share = threadIdx.x;
    bool last = mine == count - 1, wanted = starting ? last && share < mine : !last && share == mine;
    return wanted ? atomicInc(tickets + share * UNITS, 1) : 0;
  }
};

// Joins the warps' partial results, and those of the sequence's other pieces. Calls finish(slice, its number).
template <class Finish>
__device__ void merge(const Partial (&partials)[WARPS][HEADS], Piece piece, Mergers mergers, unsigned came_second, uint4* mailboxes,
                      Finish finish) {
  constexpr int STRIDE = UNITS * SLICES;
  for (int number = threadIdx.x; number < SLICES; number += THREADS) {
    Slice slice, parts[WARPS];
#pragma unroll
    for (int i = 0; i < WARPS; ++i) {
      const Partial& part = partials[i][number / 32];
      parts[i] = {reinterpret_cast<const float4*>(part.sums)[number % 32], part.top, part.total};
    }
    slice.absorb(parts);
    if (mergers.count > 1 || mergers.mine < 0) {
      slice.send(mailboxes + piece.index * STRIDE + number);
    } else {
      slice.receive(mailboxes + number, piece.count - 1, STRIDE);
      finish(slice, number);
    }
  }
  if (mergers.count == 1 || mergers.mine < 0) return;

  __shared__ unsigned my_shares;
  unsigned second = __ballot_sync(FULL_WARP, came_second);
  if (threadIdx.x == 0) my_shares = second | (mergers.mine == mergers.count - 1) << mergers.mine;
  __syncthreads();
  for (unsigned shares = my_shares; shares; shares &= shares - 1)
    // Neighbouring lanes, one for each merger, divide the pieces of a slice.
    for (int task = threadIdx.x; task < SLICES; task += THREADS) {
      int number = ((__ffs(shares) - 1) * SLICES + task) >> mergers.log_count, first = task & (mergers.count - 1);
      int pieces = (piece.count - first + mergers.count - 1) >> mergers.log_count;
      Slice slice;
      slice.receive(mailboxes + first * STRIDE + number, pieces, mergers.count * STRIDE);
      for (int step = 1; step < mergers.count; step *= 2) slice.absorb_lane(step);
      if (first == 0) finish(slice, number);
    }
}

// Strides are in bytes, and `scale` includes log2(e).
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    decode(const char* q, long long q_sequence_stride, long long q_head_stride, const char* k_cache, unsigned k_page_stride,
           long long k_head_stride, const char* v_cache, unsigned v_page_stride, long long v_head_stride, const int* indptr,
           const int* indices, int batch_size, long long num_indices, float scale, const float* device_scale,
           uint2* output, float* lse, Scratch* scratch) {
  __shared__ Partial partials[WARPS][HEADS];
  long long line = 1ll * threadIdx.x * gridDim.x + blockIdx.x;
  if (32 * line < min(num_indices, 1ll * PREFETCHED_INDICES)) prefetch_l2(indices + 32 * line);
  if (device_scale) scale *= __ldg(device_scale);
  Piece piece = plan(blockIdx.x / UNITS, indptr, batch_size);
  if (piece.index >= piece.count) return;

  int unit = blockIdx.x % UNITS, kv_head = unit / UNITS_A_HEAD, skipped = unit % UNITS_A_HEAD * HEADS;
  int first_head = kv_head * GROUP + skipped, heads = min(HEADS, GROUP - skipped), lane = threadIdx.x % 32;
  uint4* mailboxes = scratch->mailboxes[piece.first_mailbox][unit];
  if (piece.count > 1 && threadIdx.x < 32) prefetch_l2(mailboxes + piece.index * UNITS * SLICES + 8 * lane);
  Mergers mergers(piece, scratch, unit);
  unsigned second_at_start = mergers.take_ticket(true);

  const char* query_row = q + piece.sequence * q_sequence_stride + (first_head + min(lane / 4, heads - 1)) * q_head_stride;
  Cache keys = {k_cache + kv_head * k_head_stride, k_page_stride}, values = {v_cache + kv_head * v_head_stride, v_page_stride};
  OnlineSoftmax softmax = attend(piece, query_row, keys, values, indices, scale);
  unsigned second_at_end = mergers.take_ticket(false);
  softmax.store(partials[threadIdx.x / 32]);
  __syncthreads();

  long long first_row = 1ll * piece.sequence * KV_HEADS * GROUP + first_head;
  merge(partials, piece, mergers, second_at_start | second_at_end, mailboxes, [&](Slice slice, int number) {
    if (number / 32 >= heads) return;
    float4 v = slice.normalised();
    output[first_row * 32 + number] = {bfloat16_pair(v.x, v.y), bfloat16_pair(v.z, v.w)};
    if (number % 32 == 0) lse[first_row + number / 32] = slice.log_total();
  });
}
