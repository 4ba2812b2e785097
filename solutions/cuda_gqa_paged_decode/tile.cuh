// One warp's attention over a tile of 16 tokens. Tokens lie on the long side of the matrix
// instruction and the 8 heads on its short side, so nothing is padded.

constexpr int TILE = 16, WIDTH = 128, HEADS = 8;
constexpr int ROW_BYTES = 2 * WIDTH, STAGE_BYTES = 2 * TILE * ROW_BYTES;  // keys, then values
constexpr unsigned WARP = 0xffffffffu;

__device__ float minus_infinity() { return __uint_as_float(0xff800000u); }

__device__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ unsigned bfloat16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// Where a token's 16-byte chunk lies in a stage. The swizzle spreads eight tokens over all banks.
__device__ int place(int token, int chunk) { return token * ROW_BYTES + (chunk ^ token % 8) * 16; }

// Starts to copy the tile whose pages the first 16 lanes hold. Page -1 gives zeros.
__device__ void fetch(unsigned stage, const char* keys, const char* values, int pages) {
  int lane = threadIdx.x % 32;
  if (__any_sync(WARP, pages >= 0)) {
#pragma unroll
    for (int i = 0; i < TILE / 2; ++i) {
      int token = 2 * i + lane / 16, page = __shfl_sync(WARP, pages, token);
      long long offset = max(page, 0) * (1ll * KV_HEADS * ROW_BYTES) + lane % 16 * 16;
      asm volatile(
          "cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %3; cp.async.cg.shared.global.L2::256B [%0 + %4], [%2], 16, %3;"
          ::"r"(stage + place(token, lane % 16)), "l"(keys + offset), "l"(values + offset), "r"(page < 0 ? 0 : 16),
          "n"(STAGE_BYTES / 2) : "memory");
    }
  }
  asm volatile("cp.async.commit_group;" ::: "memory");
}

__device__ void multiply_add(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ unsigned transposed(unsigned pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

// Lane l holds head l / 4.
struct Query {
  unsigned pairs[WIDTH / 8];

  __device__ void load(const unsigned* first_head, int heads) {
    int head = min(int(threadIdx.x % 32 / 4), heads - 1);
#pragma unroll
    for (int i = 0; i < WIDTH / 8; ++i) pairs[i] = __ldg(first_head + head * (WIDTH / 2) + 4 * i + threadIdx.x % 4);
  }
};

// One head's unnormalised result over some of a sequence's tokens.
struct __align__(16) Partial {
  float sums[WIDTH];
  float top, total, unused[6];
};

// The running softmax. Lane l holds heads 2 (l % 4) and the next.
struct Running {
  float sums[WIDTH / 16][4] = {}, total[2] = {}, top[2] = {minus_infinity(), minus_infinity()};

  // Takes in the tile's tokens from `first` to before `last`.
  __device__ void add(unsigned stage, const Query& q, float scale, int first, int last) {
    int lane = threadIdx.x % 32;
    auto inside = [&](int token) { return first <= token && token < last; };
    float halves[2][4] = {}, scores[4];
    uint4 a;
#pragma unroll
    for (int i = 0; i < WIDTH / 16; ++i) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w) : "r"(stage + place(lane % 16, 2 * i + lane / 16)));
      multiply_add(halves[i % 2], a, q.pairs[2 * i], q.pairs[2 * i + 1]);
    }
    for (int j = 0; j < 4; ++j)
      scores[j] = inside(lane / 4 + j / 2 * 8) ? (halves[0][j] + halves[1][j]) * scale : minus_infinity();
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float highest = fmaxf(top[h], fmaxf(scores[h], scores[h + 2]));
      for (int step = 4; step < 32; step *= 2) highest = fmaxf(highest, __shfl_xor_sync(WARP, highest, step));
      float shrink = power_of_two(top[h] - highest);
      top[h] = highest;
      scores[h] = power_of_two(scores[h] - highest), scores[h + 2] = power_of_two(scores[h + 2] - highest);
      total[h] = total[h] * shrink + scores[h] + scores[h + 2];
#pragma unroll
      for (int i = 0; i < WIDTH / 16; ++i) sums[i][h] *= shrink, sums[i][h + 2] *= shrink;
    }
    unsigned b0 = transposed(bfloat16_pair(scores[0], scores[1])), b1 = transposed(bfloat16_pair(scores[2], scores[3]));
    // A weight of zero would not silence another sequence's NaN.
    auto mask = [&](int token) { return (inside(token) ? 0xffffu : 0u) | (inside(token + 1) ? 0xffff0000u : 0u); };
    unsigned early = mask(lane % 4 * 2), late = mask(lane % 4 * 2 + 8);
#pragma unroll
    for (int i = 0; i < WIDTH / 16; ++i) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(a.x), "=r"(a.y), "=r"(a.z), "=r"(a.w)
                   : "r"(stage + STAGE_BYTES / 2 + place(lane % 8 + lane / 16 * 8, 2 * i + lane / 8 % 2)));
      multiply_add(sums[i], {a.x & early, a.y & early, a.z & late, a.w & late}, b0, b1);
    }
  }

  __device__ void store(Partial* heads) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Partial& head = heads[lane % 4 * 2 + h];
      for (int step = 4; step < 32; step *= 2) total[h] += __shfl_xor_sync(WARP, total[h], step);
      if (lane < 4) head.top = top[h], head.total = total[h];
#pragma unroll
      for (int i = 0; i < WIDTH / 16; ++i)
        head.sums[16 * i + lane / 4] = sums[i][h], head.sums[16 * i + lane / 4 + 8] = sums[i][h + 2];
    }
  }
};
