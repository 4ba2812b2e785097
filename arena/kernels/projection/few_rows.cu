// One sample for each of up to 16 hidden states, which stay in shared memory.
//
// A team of warps loads eight whole rows of weights straight into matrix operands, and its first warp adds their shares and
// gives each logit a Gumbel. Blocks take their tasks from a counter. So the GPU reads one narrow window of memory, front
// to back, and all blocks end together.
//
// The launcher defines THREADS, TEAM (warps), LOADS (of 16 bytes, for a thread's task), SETS (of eight states), GREEDY and LOGITS.

#include "argmax.cuh"
#include "memory.cuh"
#include "mma.cuh"

constexpr int WARPS = THREADS / 32, GROUP = 8, TASK = WARPS / TEAM * GROUP;  // a GROUP of tokens meets a set of as many states
constexpr int PITCH = 4 * (TEAM * LOADS + 1);  // of a state, in pieces of 16 bytes; neighbours start in other banks

// Keeps `piece` as it is unless `wanted`.
__device__ void load(uint4& piece, const uint4* address, bool wanted) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.nc.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];}"
               : "+r"(piece.x), "+r"(piece.y), "+r"(piece.z), "+r"(piece.w) : "l"(address), "r"(int(wanted)));
}

// With zeros after each state's own pieces.
__device__ void copy_states(uint4* to, const uint4* from, long long stride, int pieces, int batch_size) {
  for (int i = threadIdx.x; i < batch_size * PITCH; i += THREADS) {
    if (i % PITCH >= pieces) to[i] = {};
    else asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to + i)), "l"(from + i / PITCH * stride + i % PITCH));
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// Widths and strides are in pieces. `scratch` has the counter, which ends at zero again, and then each block's pairs.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    project_few_rows(const uint4* weights, long long weight_stride, const uint4* hidden_states, long long state_stride,
                     int pieces, int vocab_size, int batch_size, const float* temperature, unsigned long long seed,
                     const unsigned long long* device_seed, long long first_id, unsigned long long* scratch,
                     unsigned long long* samples, float* logits, bool decode) {
  extern __shared__ uint4 states[];
  __shared__ float2 shares[2][SETS][THREADS];
  __shared__ unsigned long long own_pairs[SETS * GROUP];
  __shared__ int tickets[2];
  int warp = threadIdx.x / 32, row = threadIdx.x % 32 / 4, first_piece = warp % TEAM * LOADS * 4 + threadIdx.x % 4;
  int tasks = (vocab_size - 1) / TASK + 1, last_ticket = tasks + gridDim.x - 1;
  auto take_ticket = [&] { return atomicInc(reinterpret_cast<unsigned*>(scratch), last_ticket); };
  auto group_of = [&](int task) { return task * TASK + warp / TEAM * GROUP; };

  uint4 w[LOADS] = {};
  auto start_loading = [&](int task) {
    const uint4* from = weights + min(group_of(task) + row, vocab_size - 1) * weight_stride + first_piece;
#pragma unroll
    for (int i = 0; i < LOADS; ++i) load(w[i], from + 4 * i, first_piece + 4 * i < pieces);
  };
  start_loading(blockIdx.x);
  if (threadIdx.x < SETS * GROUP) own_pairs[threadIdx.x] = 0;
  copy_states(states, hidden_states, state_stride, pieces, batch_size);
  float scale = scale_of(*temperature), best[] = {minus_infinity(), minus_infinity()};
  int chosen[SETS] = {};
  if (device_seed) seed = *device_seed;
  __syncthreads();

  auto state = [&](int set) { return states + min(set * GROUP + row, batch_size - 1) * PITCH + first_piece; };
  // A block's first two tasks are fixed, so that no load waits for the counter.
  for (int task = blockIdx.x, next = task + gridDim.x, turn = 0; task < tasks; task = next, next = tickets[turn], turn ^= 1) {
    int ticket = threadIdx.x == THREADS - 1 ? take_ticket() : 0;
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      uint4 a = state(0)[4 * i], b = SETS > 1 ? state(1)[4 * i] : uint4{};
      mma<BFLOAT16>(sums, {a.x, b.x, a.y, b.y}, w[i].x, w[i].y);
      mma<BFLOAT16>(sums, {a.z, b.z, a.w, b.w}, w[i].z, w[i].w);
    }
    float2 z[] = {{sums[0], sums[1]}, {sums[2], sums[3]}};  // z[n] is of two tokens, and of a state of set n
    if (threadIdx.x == THREADS - 1) tickets[turn] = ticket + 2 * gridDim.x;
    if (next < tasks) start_loading(next);
    for (int set = 0; set < SETS; ++set) shares[turn][set][threadIdx.x] = z[set];
    __syncthreads();
    if (warp % TEAM) continue;

#pragma unroll 4
    for (int other = 1; other < TEAM; ++other)
      for (int set = 0; set < SETS; ++set) {
        float2 share = shares[turn][set][threadIdx.x + 32 * other];
        z[set].x += share.x, z[set].y += share.y;
      }
    int first = group_of(task) + threadIdx.x % 4 * 2;
    uint4 words = philox({unsigned(first_id + first), unsigned(row), 0, 0}, seed);
    auto consider = [&](int set, int token, float logit, unsigned word) {
      if (token >= vocab_size || set * GROUP + row >= batch_size) return;
      if (LOGITS) logits[(1ll * set * GROUP + row) * vocab_size + token] = logit;
      float score = GREEDY ? logit : logit * scale + gumbel(word);
      if (score > best[set]) best[set] = score, chosen[set] = token;
    };
    consider(0, first, z[0].x, words.x), consider(0, first + 1, z[0].y, words.y);
    if constexpr (SETS > 1) consider(1, first, z[1].x, words.z), consider(1, first + 1, z[1].y, words.w);
  }

  // Atomics from all blocks at one moment would queue, so the last block compares their pairs, with a warp for each row.
  for (int set = 0; set < SETS && warp % TEAM == 0; ++set) atomic_argmax(own_pairs + set * GROUP + row, best[set], first_id + chosen[set], true, true);
  __syncthreads();
  unsigned long long* pairs = scratch + 1 + warp * gridDim.x;
  if (threadIdx.x % 32 == 0 && warp < batch_size) pairs[blockIdx.x] = own_pairs[warp], __threadfence();
  __syncthreads();
  if (!__syncthreads_or(threadIdx.x == 0 && take_ticket() == last_ticket) || warp >= batch_size) return;
  __threadfence();
  unsigned long long winner = 0;
  for (int block = threadIdx.x % 32; block < gridDim.x; block += 32) winner = max(winner, __ldcg(pairs + block));
  samples[warp] = answer(warp_max(winner), decode);
}
