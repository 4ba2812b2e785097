// A row, random numbers, and the steps that a whole block takes together.

#include "histogram.cuh"
#include "lists.cuh"
#include "memory.cuh"
#include "philox.cuh"

constexpr int GROUPS = 1024;
constexpr int GROUP_SIZE = 32 * LINES;
constexpr int OWNED = GROUPS / THREADS;  // groups that each thread of the finishing block looks after
constexpr int TEAMS = THREADS / 8;       // eight lanes read a group, one line at a time
constexpr int WARPS = THREADS / 32;

struct Row {
  const float* probs;
  int size;

  __device__ float at(int token) const { return token < size ? __ldg(probs + token) : 0.f; }

  __device__ float4 four_at(int token) const {
    if (!ALIGNED) return {at(token), at(token + 1), at(token + 2), at(token + 3)};
    return load_four(probs + token, token, size, 0.f);
  }

  // Calls visit(prob) on each token of this lane's eighth of a group.
  template <class Visit>
  __device__ void read(int group, Visit visit) const {
#pragma unroll 8
    for (int line = 0; line < LINES; ++line) {
      float4 v = four_at(group * GROUP_SIZE + line * 32 + threadIdx.x % 8 * 4);
      visit(v.x), visit(v.y), visit(v.z), visit(v.w);
    }
  }
};

// Predicated, where the compiler would select.
__device__ void add_if_above(float prob, float level, float& mass, int& count) {
  asm("{.reg .pred p; setp.gt.f32 p, %2, %3; @p add.f32 %0, %0, %2; @p add.s32 %1, %1, 1;}" : "+f"(mass), "+r"(count) : "f"(prob), "f"(level));
}

// The inverse of an exponential time. The fast logarithm alone would lose the smallest times, which win races.
__device__ float speed_of(unsigned word) {
  float u = uniform(word);
  return __fdividef(1.f, u < 0x1p-5f ? u * (1.f + u * (0.5f + u * (1.f / 3 + u / 4))) : -__logf(1.f - u));
}

// What one thread needs for one draw: a uniform to choose among its own items, and its speed in an
// exponential race against the other threads.
struct DrawNoise {
  float uniform, speed;

  __device__ DrawNoise(unsigned a, unsigned b) : uniform((a >> 8) * 0x1p-24f), speed(speed_of(b)) {}
};

// The random words of one row in one call.
struct RandomStream {
  unsigned long long key, offset;

  __device__ uint4 words(unsigned counter) const {
    return philox({unsigned(offset), unsigned(offset >> 32), blockIdx.x / CLUSTER, counter}, key);
  }
};

// ---- Each of these has one barrier, so neighbouring calls take different buffers.

struct __align__(8) Choice {
  float weight;
  int index;
};

// The choice of one thread, picked in proportion to `total`. A race, unlike a running sum,
// cannot round its way to an item of weight zero.
__device__ Choice race(Choice mine, float total, float speed, uint4* finalists) {
  auto fastest = [](unsigned key) { return last_lane(key == __reduce_max_sync(FULL_WARP, key)); };
  unsigned key = total > 0.f ? __float_as_uint(total * speed) : 0u;
  if (threadIdx.x % 32 == fastest(key))
    finalists[threadIdx.x / 32] = {key, __float_as_uint(mine.weight), unsigned(mine.index), 0u};
  __syncthreads();
  uint4 winner = finalists[fastest(finalists[threadIdx.x % WARPS].x) % WARPS];
  return {__uint_as_float(winner.y), int(winner.z)};
}

// Draws one of N * THREADS items in proportion to its weight.
template <int N, class Weight>
__device__ Choice draw(Weight weight_of, DrawNoise noise, uint4* finalists) {
  float total = 0.f;
  for (int i = 0; i < N; ++i) total += weight_of(i * THREADS + threadIdx.x);
  float left = noise.uniform * total;
  Choice mine = {0.f, 0};
  for (int i = 0; i < N; ++i) {
    int index = i * THREADS + threadIdx.x;
    float weight = weight_of(index);
    if (weight > 0.f && left >= 0.f) mine = {weight, index};
    left -= weight;
  }
  return race(mine, total, noise.speed, finalists);
}

// Bounds on a number of tokens, which top-k needs, and on their mass, which top-p needs.
struct __align__(16) Tally {
  int fewest, most;
  float lightest, heaviest;
};

template <int LANES>
__device__ Tally warp_total(Tally mine) {
  bool counted = threadIdx.x % 32 < LANES;
  return {TOP_K ? __reduce_add_sync(FULL_WARP, counted ? mine.fewest : 0) : 0,
          TOP_K ? __reduce_add_sync(FULL_WARP, counted ? mine.most : 0) : 0,
          TOP_P ? warp_sum<LANES>(mine.lightest) : 0.f, TOP_P ? warp_sum<LANES>(mine.heaviest) : 0.f};
}

__device__ Tally block_total(Tally mine, Tally* partial) {
  mine = warp_total<32>(mine);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = mine;
  __syncthreads();
  return warp_total<WARPS>(partial[threadIdx.x % WARPS]);
}

__device__ float block_sum(float mine, float* partial) {
  mine = warp_sum(mine);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = mine;
  __syncthreads();
  return warp_sum<WARPS>(partial[threadIdx.x % WARPS]);
}
