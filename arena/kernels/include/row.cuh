// Reading a row of floats from global memory, a value or up to 16 bytes at a time.
#pragma once

#include "memory.cuh"
#include "numeric.cuh"

// With IS_ALIGNED, the row starts and ends where its loads do.
template <int FORMAT, bool IS_ALIGNED>
struct Row {
  using Bits = Conditional<FORMAT == FLOAT32, unsigned, unsigned short>;
  const Bits* values;
  unsigned size;

  __device__ float operator[](unsigned id) const { return to_float<FORMAT>(__ldg(values + id)); }

  __device__ float at(unsigned id, float filler) const { return id < size ? (*this)[id] : filler; }

  // Several of these go out together.
  __device__ float at_unbranched(unsigned id, float filler) const {
    float value = (*this)[min(id, size - 1)];
    return id < size ? value : filler;
  }

  // Four values from first + offset on. A constant offset costs the load nothing. A filler of 16 bits must be -inf.
  __device__ float4 four_at(unsigned first, unsigned offset, float filler) const {
    unsigned id = first + offset;
    if (!IS_ALIGNED) return {at(id, filler), at(id + 1, filler), at(id + 2, filler), at(id + 3, filler)};
    if (FORMAT == FLOAT32) return load_four(reinterpret_cast<const float*>(values + first + offset), id, size, filler);
    uint2 pairs = load_two(values + first + offset, id, size, MINUS_INFINITIES<FORMAT>);
    return {to_float<FORMAT>(pairs.x), to_float<FORMAT>(pairs.x, true), to_float<FORMAT>(pairs.y), to_float<FORMAT>(pairs.y, true)};
  }

  // The 16 bytes from a value on, as they are stored, with -inf past the end.
  __device__ void load_packed(int first, unsigned (&words)[4]) const {
    if (IS_ALIGNED) {
      float4 four = load_four(reinterpret_cast<const float*>(values + first), first, size, __uint_as_float(MINUS_INFINITIES<FORMAT>));
      return void(memcpy(words, &four, 16));
    }
    auto bits = [&](unsigned id) -> unsigned { return id < size ? __ldg(values + id) : Bits(MINUS_INFINITIES<FORMAT>); };
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = FORMAT == FLOAT32 ? bits(first + i) : bits(first + 2 * i) | bits(first + 2 * i + 1) << 16;
  }
};
