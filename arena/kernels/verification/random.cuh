// Random numbers, keyed by a request's seed and first position, or by the watermark.
#pragma once

#include "philox.cuh"

// Keying by the call's first position, not each draft's own, gives the next call fresh noise.
struct Noise {
  enum Purpose { ACCEPT = 0x7600, PROPOSE, GUMBEL };
  unsigned long long seed;
  unsigned position;

  __device__ uint4 words(Purpose purpose, unsigned step, unsigned index) const {
    return philox({index, step, position, purpose}, seed);
  }

  __device__ float acceptance(int step) const { return uniform(words(ACCEPT, step, 0).x); }

  // From 52 bits and a half.
  __device__ double gumbel(int step, int token) const {
    uint4 bits = words(GUMBEL, step, token);
    return -log(-log(((1ull * bits.x << 20 | bits.y >> 12) + 0.5) * 0x1p-52));
  }
};

// Of an int32 or an int64, at an offset in bytes.
__device__ int low_word(const char* integers, long long offset) { return __ldg(reinterpret_cast<const int*>(integers + offset)); }

struct Watermark {
  uint4 state;
  unsigned low, high;

  __device__ static Watermark of(const char* context, long long stride, int length, unsigned long long key) {
    Watermark mark = {{0x574D4358u, unsigned(length), 0u, 0u}, unsigned(key), unsigned(key >> 32)};
    for (int start = 0; start < length; start += 4) {
      auto word = [&](int j) { return start + j < length ? low_word(context, (start + j) * stride) : ~j; };
      uint4 s = mark.state;
      mark.state = philox({s.x ^ word(0), s.y ^ word(1), s.z ^ word(2), s.w ^ word(3)}, mark.low ^ start, mark.high);
    }
    return mark;
  }

  __device__ float gumbel(unsigned token) const {
    uint4 w = philox({token / 4, state.x, state.y, state.z}, low ^ state.w, high ^ 0x574D544Bu);
    unsigned word = token & 2 ? (token & 1 ? w.w : w.z) : (token & 1 ? w.y : w.x);
    return -logf(-logf(__int_as_float(__float_as_int(((word >> 8) + 1) * 0x1p-24f) - 1)));
  }
};
