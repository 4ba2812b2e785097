// Split-KV attention over a paged cache, for a few new tokens of each sequence. It plans itself.
//
// A block finds its piece of a sequence from the lengths alone, and attends to it for one cache head. The last pieces of a
// sequence merge the partial results. A block waits only for blocks that have started, so any number of multiprocessors will do.
//
// The launcher defines THREADS, PAGE (tokens: 1, or a multiple of 16), TYPE, HEAD (its dimensions), WIDTH (64, 128 or 256),
// FLOAT8, FLOAT8_QUERY, CAPPED, KV_HEADS, GROUP (query heads for each cache head), QUERIES (new tokens; with RAGGED, the
// most), SETS, SHARERS, STAGES (steps in shared memory for each stream, or 0), STEP_TILES, MOST_SPLITS, FEW_SPLITS and SHORTEST_SPLIT.

#include "merge.cuh"
#include "staged.cuh"

// The start of each row of the table, before the lengths are known. Rows may be padded.
__device__ void prefetch_table(const int* table, long long stride, long long width, int batch_size) {
  constexpr int LINES = PAGE == 1 ? 2048 : 2;
  long long line = 1ll * threadIdx.x * gridDim.x + blockIdx.x, row = line / LINES, column = line % LINES * 32;
  if (row < (PAGE == 1 ? 1 : batch_size) && column < width) prefetch_l2(table + row * stride + column);
}

// Some block will read the first tokens of each row of the table, so memory can start on those while the blocks plan.
// An unused entry may hold anything.
__device__ void prefetch_pages(Cache keys, Cache values, const int* table, long long stride, long long width, unsigned rows, unsigned pages) {
  constexpr int TOKENS = (2 << 20) / (2 * ROW_BYTES * UNITS), EACH = THREADS / 4;
  unsigned n = blockIdx.x / UNITS * EACH + threadIdx.x % EACH, token = n / TILE / rows * TILE + n % TILE;
  if (threadIdx.x < 2 * EACH || n >= TOKENS || token / PAGE >= width) return;
  Cache cache = threadIdx.x < 3 * EACH ? keys : values;
  unsigned page = __ldg(table + n / TILE % rows * stride + token / PAGE);
  for (int i = 0; i < HEAD_BYTES && page < pages; i += 128) prefetch_l2(cache.start + 1ull * page * cache.page_stride + 1ull * (token % PAGE) * cache.token_stride + i);
}

// The strides of q and the caches are in bytes, and `scale` and `cap` include log2(e).
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    decode(const char* q, long long q_sequence_stride, long long q_token_stride, long long q_head_stride,
           const char* k_cache, unsigned k_page_stride, unsigned k_token_stride, long long k_head_stride,
           const char* v_cache, unsigned v_page_stride, unsigned v_token_stride, long long v_head_stride,
           unsigned pages, const int* lengths, const int* table, long long table_stride, long long table_width, int batch_size,
           const int* q_starts, int window, float scale, const float* device_scale, float cap, const float* sinks,
           const float* kv_scales, uint2* output, float* lse, Scratch* scratch) {
  extern __shared__ Partial partials[];  // [STREAMS, UNIT_ROWS]; the stages lie here first
  prefetch_table(table, table_stride, table_width, batch_size);
  int unit = blockIdx.x % UNITS, kv_head = unit / UNITS_A_HEAD, first_row = unit % UNITS_A_HEAD * UNIT_ROWS;
  Cache keys = {k_cache + kv_head * k_head_stride, k_page_stride, k_token_stride};
  Cache values = {v_cache + kv_head * v_head_stride, v_page_stride, v_token_stride};
  if (PAGE == 1 || window >= table_width * PAGE) prefetch_pages(keys, values, table, table_stride, table_width, PAGE == 1 ? 1 : batch_size, pages);
  if (device_scale) scale *= __ldg(device_scale);
  if (FLOAT8) scale *= __ldg(kv_scales);
  float value_scale = FLOAT8 ? __ldg(kv_scales + 1) : 1.f;
  Sequences sequences = {lengths, q_starts, batch_size, window, int(table_width * PAGE)};
  Piece piece = plan(blockIdx.x / UNITS, sequences);
  if (piece.index >= piece.count) return;
  int queries = sequences.queries(piece.sequence);
  long long first_query = RAGGED ? __ldg(q_starts + piece.sequence) : 1ll * piece.sequence * QUERIES;
  q += RAGGED ? first_query * q_token_stride : piece.sequence * q_sequence_stride;

  uint4* mailboxes = scratch->mailboxes[piece.first_mailbox][unit];
  if (piece.count > 1 && 8 * threadIdx.x < SLICES) prefetch_l2(mailboxes + piece.index * UNITS * SLICES + 8 * threadIdx.x);
  if (sinks && threadIdx.x == 0) prefetch_l2(sinks + kv_head * GROUP);
  Mergers mergers(piece, scratch, unit);
  unsigned second_at_start = mergers.take_ticket(true);

  auto token_of = [](int row) { return QUERIES == 1 ? 0 : row / GROUP; };
  auto head_of = [&](int row) { return kv_head * GROUP + row - token_of(row) * GROUP; };
  QueryRow rows[SETS];
  for (int set = 0; set < SETS; ++set) {
    int row = min(first_row + threadIdx.x / 32 % SHARERS * ROWS + 8 * set + threadIdx.x % 32 / 4, queries * GROUP - 1);
    rows[set] = {q + token_of(row) * q_token_stride + head_of(row) * q_head_stride, piece.end - queries + token_of(row)};
  }
  OnlineSoftmax softmax[SETS];
  table += piece.sequence * table_stride;
#if STAGES
  attend_staged(piece, rows, window, keys, values, table, {scale, cap}, softmax, reinterpret_cast<Stage*>(partials));
  __syncthreads();
#else
  attend(piece, rows, window, keys, values, table, {scale, cap}, softmax);
#endif
  unsigned second_at_end = mergers.take_ticket(false);
#pragma unroll
  for (int set = 0; set < SETS; ++set) softmax[set].store(partials + threadIdx.x / 32 * ROWS + 8 * set);
  __syncthreads();

  merge(partials, piece, mergers, second_at_start | second_at_end, mailboxes, [&](Slice slice, int number) {
    int row = first_row + number / ROW_SLICES;
    if (row >= queries * GROUP || number % ROW_SLICES >= HEAD / 4) return;
    if (sinks) slice.absorb<1>({{{}, __ldg(sinks + head_of(row)) * LOG2_E, 1.f}});
    float4 v = slice.normalised();
    long long place = (first_query + token_of(row)) * KV_HEADS * GROUP + head_of(row);
    output[place * (HEAD / 4) + number % ROW_SLICES] = {to_pair<TYPE>(v.x * value_scale, v.y * value_scale),
                                                        to_pair<TYPE>(v.z * value_scale, v.w * value_scale)};
    if (lse && number % ROW_SLICES == 0) lse[place] = slice.log_total();
  });
}
