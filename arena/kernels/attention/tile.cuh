// One warp's attention over tiles of 16 tokens, for 8 heads. The order of the dimensions is free, so
// 16-byte loads fill the matrix instructions' operands directly, without shared memory.

#include "numeric.cuh"
#include "reduce.cuh"

constexpr int TILE = 16, WIDTH = 128, HEADS = 8;
constexpr float LOWEST = -3e38f;  // finite, so that differences are

// One head's keys or values.
struct Cache {
  const char* start;
  unsigned page_bytes;

  __device__ const char* row(unsigned page) const { return start + 1ull * page * page_bytes; }
};

__device__ unsigned bfloat16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ void load(unsigned* to, const char* from) {
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
}

__device__ void multiply_add(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// A query or a key, of which four neighbouring lanes each hold a quarter.
struct Quarter {
  unsigned pairs[WIDTH / 8];

  __device__ void read(const char* row) {
#pragma unroll
    for (int i = 0; i < 4; ++i) load(pairs + 4 * i, row + threadIdx.x % 4 * 16 + 64 * i);
  }
};

// Both take the tile whose pages the first 16 lanes hold.
struct Keys {
  Quarter tokens[2];

  __device__ void read(Cache cache, unsigned pages) {
#pragma unroll
    for (int i = 0; i < 2; ++i) tokens[i].read(cache.row(__shfl_sync(FULL_WARP, pages, threadIdx.x % 32 / 4 + 8 * i)));
  }

  // Lane l gets head l / 4, for the tokens that it holds the values of. The 16 rows of an
  // operand hold each head twice, with different dimensions.
  __device__ void score(const Quarter& q, float (&scores)[4]) const {
    float upper[2][4] = {}, lower[2][4] = {};
#pragma unroll
    for (int i = 0; i < WIDTH / 8; i += 4) {
      uint4 heads = {q.pairs[i], q.pairs[i + 2], q.pairs[i + 1], q.pairs[i + 3]};
#pragma unroll
      for (int t = 0; t < 2; ++t) {
        multiply_add(upper[t], heads, tokens[t].pairs[i], tokens[t].pairs[i + 1]);
        multiply_add(lower[t], heads, tokens[t].pairs[i + 2], tokens[t].pairs[i + 3]);
      }
    }
    for (int j = 0; j < 4; ++j) scores[j] = upper[j / 2][j % 2] + lower[j / 2][2 + j % 2];
  }
};

// Lane l holds dimensions 8 (l / 4) to 8 (l / 4) + 7, and those 64 further on, of four tokens.
struct Values {
  unsigned pairs[4][WIDTH / 16];

  __device__ void read(Cache cache, unsigned pages) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      unsigned page = __shfl_sync(FULL_WARP, pages, threadIdx.x % 4 * 2 + i % 2 + i / 2 * 8);
      const char* row = cache.row(page) + threadIdx.x % 32 / 4 * 16;
      load(pairs[i], row), load(pairs[i] + 4, row + 128);
    }
  }

  __device__ uint4 operand(int i) const {
    return {__byte_perm(pairs[0][i], pairs[1][i], 0x5410), __byte_perm(pairs[0][i], pairs[1][i], 0x7632),
            __byte_perm(pairs[2][i], pairs[3][i], 0x5410), __byte_perm(pairs[2][i], pairs[3][i], 0x7632)};
  }
};

// One head's unnormalised result over one warp's tokens.
struct __align__(16) Partial {
  float sums[WIDTH];
  float top, total, unused[2];
};

// Lane l holds the sums of heads 2 (l % 4) and the next, and the top and total of head l / 4.
struct OnlineSoftmax {
  float sums[WIDTH / 16][4] = {}, total = 0.f, top = LOWEST;

  // Only the tile's first `count` tokens are real.
  __device__ void add(float (&scores)[4], const Values& values, float scale, int count) {
    float highest = top;
    for (int j = 0; j < 4; ++j) {
      scores[j] = int(threadIdx.x % 4 * 2) + j % 2 + j / 2 * 8 < count ? scores[j] * scale : LOWEST;
      highest = fmaxf(highest, scores[j]);
    }
    highest = warp_max<4>(highest);
    float shrink = fast_exp2(top - highest);
    top = highest, total *= shrink;
    for (int j = 0; j < 4; ++j) total += scores[j] = fast_exp2(scores[j] - highest);
    float shrinks[] = {__shfl_sync(FULL_WARP, shrink, threadIdx.x % 4 * 8), __shfl_sync(FULL_WARP, shrink, threadIdx.x % 4 * 8 + 4)};
#pragma unroll
    for (int i = 0; i < WIDTH / 16; ++i) {
      for (int j = 0; j < 4; ++j) sums[i][j] *= shrinks[j % 2];
      multiply_add(sums[i], values.operand(i), bfloat16_pair(scores[0], scores[1]), bfloat16_pair(scores[2], scores[3]));
    }
  }

  __device__ void store(Partial* heads) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Partial& head = heads[lane % 4 * 2 + h];
#pragma unroll
      for (int i = 0; i < WIDTH / 16; i += 2)
        reinterpret_cast<float4*>(head.sums)[i / 4 * 16 + lane / 4 * 2 + i / 2 % 2] = {sums[i][h], sums[i][h + 2], sums[i + 1][h], sums[i + 1][h + 2]};
    }
    total = warp_sum<4>(total);
    if (lane % 4 == 0) heads[lane / 4].top = top, heads[lane / 4].total = total;
  }
};
