// Paged decode attention that balances itself.
//
// The tokens of all sequences form one list. For each cache head, every warp streams an equal share
// of it, whatever the sequences' lengths, so its loads start before it knows whose tokens they are.
// A sequence inside one warp's share is written at once. Pieces of the others meet in shared memory,
// and the block that holds a sequence's end collects the pieces of earlier blocks.
//
// The launcher defines THREADS, STAGES, KV_HEADS and GROUP (query heads for each cache head).

#include "tile.cuh"
#include "merge.cuh"

#ifndef BATCH
#define BATCH 8
#endif
constexpr int WARPS = THREADS / 32;
constexpr int UNITS_A_HEAD = (GROUP + HEADS - 1) / HEADS, UNITS = KV_HEADS * UNITS_A_HEAD;

struct __align__(16) Sequence {
  int index, begin, end;
};

// The sequence that holds a token, by a search that divides by 32.
__device__ Sequence locate(const int* indptr, int batch_size, int token) {
  for (int low = 0, span = batch_size;;) {
    int step = (span + 31) / 32, mine = min(low + int(threadIdx.x % 32) * step, batch_size - 1);
    int begin = __ldg(indptr + mine), end = __ldg(indptr + mine + 1);
    int lane = 31 - __clz(__ballot_sync(WARP, begin <= token) | 1);
    low = __shfl_sync(WARP, mine, lane), span = step;
    if (step == 1) return {low, __shfl_sync(WARP, begin, lane), __shfl_sync(WARP, end, lane)};
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attend(const unsigned* q, const char* k_cache, const char* v_cache, const int* indptr, const int* indices,
           uint2* output, float* lse, Partial* mailboxes, long long batch, long long tokens, long long warp_share,
           float scale) {
  extern __shared__ __align__(128) char memory[];
  __shared__ Sequence owners[2 * WARPS];  // of each warp's first and last piece
  Partial* pieces = reinterpret_cast<Partial*>(memory + WARPS * STAGES * STAGE_BYTES);
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32, batch_size = batch, share = warp_share;
  int split = blockIdx.x / UNITS, kv_head = blockIdx.x % UNITS / UNITS_A_HEAD, skipped = blockIdx.x % UNITS_A_HEAD * HEADS;
  int heads = min(HEADS, GROUP - skipped);
  auto first_head = [&](int sequence) { return (1ll * sequence * KV_HEADS + kv_head) * GROUP + skipped; };
  unsigned stages = __cvta_generic_to_shared(memory + warp * STAGES * STAGE_BYTES);
  k_cache += kv_head * ROW_BYTES, v_cache += kv_head * ROW_BYTES;

  int begin = (split * WARPS + warp) * share, end = min(begin + share, int(tokens));
  auto pages_at = [&](int token) { return lane < TILE && token + lane < end ? __ldg(indices + token + lane) : -1; };
  int pages[STAGES + 1];
#pragma unroll
  for (int i = 0; i <= STAGES; ++i) pages[i] = pages_at(begin + i * TILE);
  for (int token = begin + 32 * lane; token < end; token += 32 * 32) prefetch(indices + token);
  if (128 * threadIdx.x < HEADS * sizeof(Partial)) prefetch(reinterpret_cast<char*>(mailboxes + blockIdx.x * HEADS) + 128 * threadIdx.x);
  Sequence sequence = locate(indptr, batch_size, begin);
  Query query, next_query;
  int next_end;
  auto look_ahead = [&] {
    int next = min(sequence.index + 1, batch_size - 1);
    next_query.load(q + first_head(next) * (WIDTH / 2), heads);
    next_end = next > sequence.index ? __ldg(indptr + next + 1) : end;
  };
  query.load(q + first_head(sequence.index) * (WIDTH / 2), heads);
#pragma unroll
  for (int i = 0; i < STAGES; ++i) fetch(stages + i * STAGE_BYTES, k_cache, v_cache, pages[i]);
  if (sequence.end < end) look_ahead();
  if (lane < 2) owners[2 * warp + lane].index = -1;

  for (int empty = split * WARPS + warp; empty < batch_size; empty += gridDim.x / UNITS * WARPS)
    if (__ldg(indptr + empty) == __ldg(indptr + empty + 1))
      for (int h = 0; h < heads; ++h) Slice().finish(output, lse, first_head(empty) + h);

  Running running;
  for (int tile = begin, stage = 0; tile < end; tile += TILE, stage = (stage + 1) % STAGES) {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
    __syncwarp();
    while (true) {
      int stop = min(sequence.end, end);
      if (sequence.begin < stop) running.add(stages + stage * STAGE_BYTES, query, scale, sequence.begin - tile, stop - tile);
      if (stop > tile + TILE) break;
      if (sequence.begin < stop) {
        int slot = 2 * warp + (sequence.begin >= begin);
        running.store(pieces + slot * HEADS);
        running = Running();
        __syncwarp();
        if (sequence.begin >= begin && sequence.end <= end)
          for (int h = 0; h < heads; ++h) Slice::of(pieces[slot * HEADS + h]).finish(output, lse, first_head(sequence.index) + h);
        else if (lane == 0)
          owners[slot] = sequence;
        __syncwarp();
      }
      if (stop == end || sequence.index + 1 == batch_size) {
        end = tile;
        break;
      }
      sequence = {sequence.index + 1, sequence.end, next_end}, query = next_query;
      if (sequence.end < end) look_ahead();
      if (sequence.begin == tile + TILE) break;
    }
    __syncwarp();
    fetch(stages + stage * STAGE_BYTES, k_cache, v_cache, pages[STAGES]);
    pages[STAGES] = pages_at(tile + (STAGES + 1) * TILE);
  }
  __syncthreads();

  // Last piece first, so that a block has sent its own before it waits for any other.
  int block_share = WARPS * share, block_begin = split * block_share;
  for (int h = warp; h < heads; h += WARPS) {
    Sequence owner = lane < 2 * WARPS ? owners[lane] : Sequence{-1};
    for (unsigned left = __ballot_sync(WARP, owner.index >= 0); left;) {
      Sequence whole = owners[31 - __clz(left)];
      unsigned slots = __ballot_sync(WARP, owner.index == whole.index);
      left &= ~slots;
      Slice slice;
      for (; slots; slots &= slots - 1) slice.absorb(Slice::of(pieces[(__ffs(slots) - 1) * HEADS + h]));
      if (whole.end > block_begin + block_share) {
        slice.send(mailboxes + blockIdx.x * HEADS + h);
        continue;
      }
      int earlier = split - whole.begin / block_share;
      slice.receive<BATCH>(mailboxes + (blockIdx.x - earlier * UNITS) * HEADS + h, earlier, UNITS * HEADS);
      slice.finish(output, lse, first_head(whole.index) + h);
    }
  }
}
