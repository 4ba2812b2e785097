// Paged decode attention that plans itself.
//
// Cut the list of all tokens into cells of equal size. Sequence b gets the slots from cell(begin) + b
// to cell(end) + b, which are enough for a piece of at most one cell each, and which a block can find
// from kv_indptr alone. A block attends to one piece for one cache head. The last pieces of a split
// sequence merge the results. They wait for at most MERGERS - 1 later slots, which the card has room for.
//
// The launcher defines THREADS, MERGERS, KV_HEADS and GROUP (query heads for each cache head).

#include "tile.cuh"
#include "merge.cuh"

constexpr int WARPS = THREADS / 32;
constexpr int UNITS_A_HEAD = (GROUP + HEADS - 1) / HEADS, UNITS = KV_HEADS * UNITS_A_HEAD;

struct __align__(16) Piece {
  int sequence, begin, end, index;
};

__device__ void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Tells the compiler that all lanes agree, which frees registers.
__device__ int uniform(int value) { return __shfl_sync(WARP, value, 0); }

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attend(const char* q, const char* k_cache, const char* v_cache, const int* indptr, const int* indices, uint2* output,
           float* lse, uint4* mailboxes, long long batch_size, long long tokens, long long cells_in_2_to_32, float scale) {
  __shared__ Piece found;
  __shared__ Partial partials[WARPS][HEADS];
  auto cell = [&](int token) { return int(__umulhi(token, cells_in_2_to_32)); };
  int slot = blockIdx.x / UNITS, unit = blockIdx.x % UNITS, lane = threadIdx.x % 32, warp = uniform(threadIdx.x / 32);
#pragma unroll 1
  for (long long line = 1ll * threadIdx.x * gridDim.x + blockIdx.x; 32 * line < tokens; line += 1ll * THREADS * gridDim.x)
    prefetch(indices + 32 * line);
#pragma unroll 1
  for (int b = min(slot, int(batch_size) - 1) - threadIdx.x; b >= max(slot - cell(tokens), 0); b -= THREADS) {
    int begin = __ldg(indptr + b), end = __ldg(indptr + b + 1);
    if (cell(begin) <= slot - b && (slot - b <= cell(end) || b == batch_size - 1)) found = {b, begin, end, slot - b - cell(begin)};
  }
  __syncthreads();
  Piece piece = {uniform(found.sequence), uniform(found.begin), uniform(found.end), uniform(found.index)};
  int pieces = cell(max(piece.end - piece.begin - 1, 0)) + 1;
  if (piece.index >= pieces) return;

  int kv_head = unit / UNITS_A_HEAD, skipped = unit % UNITS_A_HEAD * HEADS, heads = min(HEADS, GROUP - skipped);
  long long first_head = (1ll * piece.sequence * KV_HEADS + kv_head) * GROUP + skipped;
  k_cache += kv_head * ROW_BYTES, v_cache += kv_head * ROW_BYTES;
  constexpr int MAIL_STRIDE = UNITS * SLICES;
  mailboxes += 2 * cell(piece.begin) * MAIL_STRIDE + unit * SLICES;
  int tile = piece.begin + (piece.index * WARPS + warp) * TILE, stride = pieces * WARPS * TILE;
  Running running;
  if (tile < piece.end) {
    // Past the end it repeats the last page: a weight of zero would not silence another page's NaN.
    auto pages_at = [&](int token) { return __ldg(indices + min(token + lane % TILE, piece.end - 1)); };
    int pages = pages_at(tile), next_pages = pages_at(tile + stride);
    Quarter query;
    Keys keys;
    Values values;
    query.read(q + (first_head + min(lane / 4, heads - 1)) * ROW_BYTES);
    keys.read(k_cache, pages), values.read(v_cache, pages);
    if (pieces > 1 && warp == 0) prefetch(mailboxes + piece.index * MAIL_STRIDE + 8 * lane);
    float scores[4];
#pragma unroll 1
    for (; tile + stride < piece.end; tile += stride) {
      keys.score(query, scores);
      // Loads return in order, so the pages must be asked for ahead of the keys.
      pages = next_pages, next_pages = pages_at(tile + 2 * stride);
      keys.read(k_cache, pages);
      running.add(scores, values, scale, TILE);
      values.read(v_cache, pages);
    }
    keys.score(query, scores);
    running.add(scores, values, scale, piece.end - tile);
  }
  running.store(partials[warp]);
  __syncthreads();

  auto finish = [&](Slice slice, int place) {
    if (place / 32 >= heads) return;
    float4 v = slice.normalised();
    output[first_head * 32 + place] = {bfloat16_pair(v.x, v.y), bfloat16_pair(v.z, v.w)};
    if (place % 32 == 0) lse[first_head + place / 32] = slice.log_total();
  };
  int halvings = pieces < 8 ? 0 : 31 - __clz(min(pieces / 3, MERGERS)), mergers = 1 << halvings;
  int merger = piece.index - (pieces - mergers);
  for (int place = threadIdx.x; place < SLICES; place += THREADS) {
    Slice slice, parts[WARPS];
#pragma unroll
    for (int i = 0; i < WARPS; ++i) {
      const Partial& part = partials[i][place / 32];
      parts[i] = {reinterpret_cast<const float4*>(part.sums)[lane], part.top, part.total};
    }
    slice.absorb(parts);
    if (mergers > 1 || merger < 0) {
      slice.send(mailboxes + piece.index * MAIL_STRIDE + place);
    } else {
      slice.receive(mailboxes + place, pieces - 1, MAIL_STRIDE);
      finish(slice, place);
    }
  }
  if (mergers == 1 || merger < 0) return;
  // Each merger takes a share of the slices, and `mergers` neighbouring lanes share the pieces.
  for (int task = threadIdx.x; task < SLICES; task += THREADS) {
    int place = (merger * SLICES + task) >> halvings, first = task & (mergers - 1);
    Slice slice;
    slice.receive(mailboxes + first * MAIL_STRIDE + place, (pieces - first + mergers - 1) >> halvings, mergers * MAIL_STRIDE);
    for (int step = 1; step < mergers; step *= 2) slice.absorb_lane(step);
    if (first == 0) finish(slice, place);
  }
}
