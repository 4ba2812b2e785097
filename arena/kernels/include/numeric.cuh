// Arithmetic on single floats.
#pragma once

constexpr float LOG2_E = 1.44269504f;

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000u); }

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Unsigned keys in the order of the floats, with -0 equal to +0.
__device__ inline unsigned key_of(float value) {
  unsigned bits = __float_as_uint(__fadd_rn(value, 0.f));
  return bits ^ (int(bits) >> 31 | 0x80000000u);
}

__device__ inline float value_of(unsigned key) { return __uint_as_float(key ^ (int(~key) >> 31 | 0x80000000u)); }
