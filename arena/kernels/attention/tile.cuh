// One warp's attention over tiles of 16 tokens, for SETS sets of 8 rows of queries. The order of the dimensions is free, so
// 16-byte loads fill the matrix instructions' operands directly.
//
// A float8 cache is widened to float16, which takes one instruction for two values and loses nothing. A head of fewer than
// WIDTH dimensions repeats its last ones: there the query is 0, and the output is not written.
#pragma once

#include "mma.cuh"
#include "reduce.cuh"

constexpr int TILE = 16, ROWS = 8 * SETS;
constexpr int ROW_BYTES = FLOAT8 ? WIDTH : 2 * WIDTH;  // of one key or value
constexpr int HEAD_BYTES = FLOAT8 ? HEAD : 2 * HEAD;   // those of them that exist
constexpr int OPERAND = FLOAT8 ? FLOAT16 : TYPE;       // the format of the matrix instructions
constexpr float LOWEST = -3e38f;                       // finite, so that differences are

// The address for a load of so many bytes, kept within the head. The constant part of the offset then costs nothing.
template <class Address>
__device__ Address at_offset(Address row, unsigned offset, int constant, int bytes) {
  return HEAD == WIDTH ? row + offset + constant : row + min(offset + constant, HEAD_BYTES - bytes);
}

// What turns a product of query and key into a score in base 2.
struct Scaling {
  float scale, cap;

  __device__ float operator()(float product) const {
    if (!CAPPED) return product * scale;
    return cap - __fdividef(2.f * cap, fast_exp2(product * scale * __fdividef(2.f * LOG2_E, cap)) + 1.f);  // cap tanh(score / cap)
  }
};

// The n-th pair of neighbouring values.
__device__ unsigned pair_in(const unsigned* words, int n) {
  if (!FLOAT8) return words[n];
  unsigned pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)(words[n / 2] >> n % 2 * 16)));
  return pair;
}

template <int WORDS = 4>
__device__ void load(unsigned* to, const char* from) {
  if (WORDS == 2)
    asm volatile("ld.global.nc.v2.b32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
  else if (ROW_BYTES < 256)
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
  else
    asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
}

template <int WORDS = 4>
__device__ void load(unsigned* to, unsigned shared) {
  if (WORDS == 2) asm volatile("ld.shared.v2.b32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "r"(shared));
  else asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared));
}

// Four neighbouring lanes each hold a quarter of a query, and the same dimensions of a key.
struct Query {
  unsigned pairs[WIDTH / 8];

  __device__ void read(const char* row) {
    constexpr int RUN = FLOAT8 ? 2 : 1;  // loads that match one of a key
#pragma unroll
    for (int i = 0; i < WIDTH / 32; ++i) {
      unsigned offset = (threadIdx.x % 4 * 16 + i / RUN * 64) * RUN + i % RUN * 16;
      unsigned words[4] = {};
      if (HEAD == WIDTH || offset < 2 * HEAD) load<FLOAT8_QUERY ? 2 : 4>(words, row + (FLOAT8_QUERY ? offset / 2 : offset));
      for (int n = 0; n < 4; ++n) pairs[4 * i + n] = FLOAT8_QUERY ? pair_in(words, n) : words[n];
    }
  }

  // Scales bfloat16 by a power of two into the range of float16, if that is needed. Returns the factor that undoes it.
  __device__ float narrow() {
    if (TYPE == OPERAND || FLOAT8_QUERY) return 1.f;
    unsigned exponent = 32 << 23;
    for (unsigned pair : pairs) exponent = max(exponent, max(pair << 16 & 0x7f800000u, pair & 0x7f800000u));
    float undo = warp_max<4>(__uint_as_float(exponent)) * 0x1p-14f, factor = __uint_as_float(0x7f000000u - __float_as_uint(undo));
    for (unsigned& pair : pairs) pair = to_pair<OPERAND>(__uint_as_float(pair << 16) * factor, __uint_as_float(pair & 0xffff0000u) * factor);
    return undo;
  }
};

// Both read through a function that gives the address of the tile's n-th token.
struct Keys {
  unsigned words[2][ROW_BYTES / 16];

  template <class Address>
  __device__ void read(Address address_of) {
#pragma unroll
    for (int t = 0; t < 2; ++t) {
      auto row = address_of(threadIdx.x % 32 / 4 + 8 * t);
#pragma unroll
      for (int i = 0; i < ROW_BYTES / 64; ++i) load(words[t] + 4 * i, at_offset(row, threadIdx.x % 4 * 16, 64 * i, 16));
    }
  }

  // Lane l gets row l / 4 of each set, for the tokens that it holds the values of. The 16 rows of an
  // operand hold two sets, or else each query twice, with different dimensions.
  template <int N>
  __device__ void score(const Query (&queries)[SETS], float (&scores)[SETS][N], int first = 0) const {
    const unsigned *a = queries[0].pairs, *b = queries[SETS - 1].pairs;
    float upper[2][4] = {}, lower[2][4] = {};
#pragma unroll
    for (int i = 0; i < WIDTH / 8; i += 4) {
      uint4 twice = {a[i], a[i + 2], a[i + 1], a[i + 3]};
      uint4 one = SETS == 1 ? twice : uint4{a[i], b[i], a[i + 1], b[i + 1]};
      uint4 other = SETS == 1 ? twice : uint4{a[i + 2], b[i + 2], a[i + 3], b[i + 3]};
#pragma unroll
      for (int t = 0; t < 2; ++t) {
        mma<OPERAND>(upper[t], one, pair_in(words[t], i), pair_in(words[t], i + 1));
        mma<OPERAND>(lower[t], other, pair_in(words[t], i + 2), pair_in(words[t], i + 3));
      }
    }
    for (int set = 0; set < SETS; ++set)
      for (int j = 0; j < 4; ++j) scores[set][first + j] = upper[j / 2][2 * set + j % 2] + lower[j / 2][(SETS == 1 ? 2 : 2 * set) + j % 2];
  }
};

// The j-th of the four tokens of a tile whose scores and values this lane holds.
__device__ int own_token(int j) { return threadIdx.x % 4 * 2 + j % 2 + j / 2 * 8; }

// Eight lanes, four apart, take turns at runs of a value's dimensions.
struct Values {
  static constexpr int WORDS = ROW_BYTES / 32, RUN_WORDS = WORDS < 4 ? WORDS : 4, RUN = RUN_WORDS * (FLOAT8 ? 4 : 2);
  unsigned words[4][WORDS];

  __device__ static int dimension(int n) { return n / RUN * 8 * RUN + threadIdx.x % 32 / 4 * RUN + n % RUN; }

  template <class Address>
  __device__ void read(Address address_of) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      auto row = address_of(own_token(j));
#pragma unroll
      for (int i = 0; i < WORDS; i += RUN_WORDS) load<RUN_WORDS>(words[j] + i, at_offset(row, threadIdx.x % 32 / 4 * 4 * RUN_WORDS, 32 * i, 4 * RUN_WORDS));
    }
  }

  // This lane's dimensions 2 i and 2 i + 1, as pairs of tokens.
  __device__ uint4 operand(int i) const {
    auto paired = [&](int j, int n) {
      if (!FLOAT8) return __byte_perm(words[j][i], words[j + 1][i], n ? 0x7632 : 0x5410);
      unsigned both = __byte_perm(words[j][i / 2], words[j + 1][i / 2], i % 2 ? 0x7362 : 0x5140);
      return pair_in(&both, n);
    };
    return {paired(0, 0), paired(0, 1), paired(2, 0), paired(2, 1)};
  }
};

// One row's unnormalised result over one warp's tokens.
struct __align__(16) Partial {
  float sums[WIDTH];
  float top, total, unused[2];
};

// Lane l holds the sums of rows 2 (l % 4) and the next, and the top and total of row l / 4.
struct OnlineSoftmax {
  float sums[WIDTH / 16][4] = {}, total = 0.f, top = LOWEST;

  // Turns the scores of one or more tiles into weights. sees(the tile's number, a token in it) is the mask.
  template <int N, class Sees>
  __device__ void weigh(float (&scores)[N], Scaling scaled, Sees sees) {
    constexpr float HEADROOM = OPERAND == FLOAT16 ? 7.f : 0.f;  // float16 would round small weights away
    float highest = LOWEST;
    for (int j = 0; j < N; ++j) {
      scores[j] = sees(j / 4, own_token(j % 4)) ? scaled(scores[j]) : minus_infinity();
      highest = fmaxf(highest, scores[j]);
    }
    highest = fmaxf(top, warp_max<4>(highest) - HEADROOM);
    float shrink = fast_exp2(top - highest);
    top = highest, total *= shrink;
    for (int j = 0; j < N; ++j) total += scores[j] = fast_exp2(scores[j] - highest);
    float shrinks[] = {__shfl_sync(FULL_WARP, shrink, threadIdx.x % 4 * 8), __shfl_sync(FULL_WARP, shrink, threadIdx.x % 4 * 8 + 4)};
#pragma unroll
    for (int i = 0; i < WIDTH / 4; ++i) sums[i / 4][i % 4] *= shrinks[i % 2];
  }

  __device__ void add(const float* weights, const Values& values) {
#pragma unroll
    for (int i = 0; i < WIDTH / 16; ++i)
      mma<OPERAND>(sums[i], values.operand(i), to_pair<OPERAND>(weights[0], weights[1]), to_pair<OPERAND>(weights[2], weights[3]));
  }

  __device__ void store(Partial* rows) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Partial& row = rows[lane % 4 * 2 + h];
#pragma unroll
      for (int i = 0; i < WIDTH / 16; i += 2)
        *reinterpret_cast<float4*>(row.sums + Values::dimension(2 * i)) = {sums[i][h], sums[i][h + 2], sums[i + 1][h], sums[i + 1][h + 2]};
    }
    total = warp_sum<4>(total);
    if (lane % 4 == 0) rows[lane / 4].top = top, rows[lane / 4].total = total;
  }
};
