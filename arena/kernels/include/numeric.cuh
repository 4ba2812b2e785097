// Float formats, and arithmetic on single floats.
#pragma once

constexpr float LOG2_E = 1.44269504f;

enum { FLOAT32 = 1, BFLOAT16, FLOAT16 };

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Conditional = typename Choice<FIRST, A, B>::Type;

// A word that is full of them.
template <int FORMAT>
constexpr unsigned MINUS_INFINITIES = FORMAT == FLOAT32 ? 0xff800000u : FORMAT == BFLOAT16 ? 0xff80ff80u : 0xfc00fc00u;

// Of the lower or the upper value in a word.
template <int FORMAT>
__device__ inline float to_float(unsigned word, bool upper = false) {
  float value = __uint_as_float(FORMAT == FLOAT32 ? word : upper ? word & 0xffff0000u : word << 16);
  if (FORMAT == FLOAT16) asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(upper ? word >> 16 : word)));
  return value;
}

template <int FORMAT>
__device__ inline unsigned to_pair(float lower, float upper) {
  unsigned pair;
  if (FORMAT == FLOAT16) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(upper), "f"(lower));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(upper), "f"(lower));
  return pair;
}

__device__ inline float minus_infinity() { return __uint_as_float(0xff800000u); }

__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Unsigned keys in the order of the floats, with -0 equal to +0.
__device__ inline unsigned key_of(float value) {
  unsigned bits = __float_as_uint(__fadd_rn(value, 0.f));
  return bits ^ (int(bits) >> 31 | 0x80000000u);
}

__device__ inline float value_of(unsigned key) { return __uint_as_float(key ^ (int(~key) >> 31 | 0x80000000u)); }
