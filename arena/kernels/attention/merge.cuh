// Merging partial results, in slices of four dimensions of one head.
//
// Between blocks a slice travels as 16 bytes through a mailbox in global memory. Its last word is
// inverted, and no arithmetic produces all ones. So 0 means "not here yet", and there is no fence.
// The reader empties the mailbox again.

constexpr int SLICES = HEADS * WIDTH / 4;

// One 128-bit access cannot tear.
__device__ void put(uint4* mailbox, uint4 packed) {
  asm volatile("{.reg .b128 all; mov.b128 all, {%1, %2}; st.relaxed.gpu.global.b128 [%0], all;}" ::"l"(mailbox),
               "l"(1ull * packed.y << 32 | packed.x), "l"(1ull * packed.w << 32 | packed.z) : "memory");
}

__device__ uint4 peek(const uint4* mailbox) {
  unsigned long long low, high;
  asm volatile("{.reg .b128 all; ld.relaxed.gpu.global.b128 all, [%2]; mov.b128 {%0, %1}, all;}"
               : "=l"(low), "=l"(high) : "l"(mailbox) : "memory");
  return {unsigned(low), unsigned(low >> 32), unsigned(high), unsigned(high >> 32)};
}

struct Slice {
  float4 sums = {};
  float top = LOWEST, total = 0.f;

  template <int N>
  __device__ void absorb(const Slice (&others)[N]) {
    float highest = top;
#pragma unroll
    for (int i = 0; i < N; ++i) highest = fmaxf(highest, others[i].top);
    float weight = fast_exp2(top - highest);
    sums = {sums.x * weight, sums.y * weight, sums.z * weight, sums.w * weight}, total *= weight, top = highest;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      float4 more = others[i].sums;
      weight = fast_exp2(others[i].top - highest);
      sums = {sums.x + more.x * weight, sums.y + more.y * weight, sums.z + more.z * weight, sums.w + more.w * weight};
      total += others[i].total * weight;
    }
  }

  __device__ void absorb_lane(int step) {
    auto its = [&](float value) { return __shfl_xor_sync(FULL_WARP, value, step); };
    absorb<1>({{{its(sums.x), its(sums.y), its(sums.z), its(sums.w)}, its(top), its(total)}});
  }

  __device__ float4 normalised() const {
    float share = total == 0.f ? 0.f : __fdividef(1.f, total);
    return {sums.x * share, sums.y * share, sums.z * share, sums.w * share};
  }

  __device__ float log_total() const { return top + __log2f(total); }

  // The fourth value rides in the lowest bytes of the others, which leaves each 15 bits of mantissa.
  __device__ void send(uint4* mailbox) const {
    float4 v = normalised();
    auto carrying = [&](float value, int bytes) { return __byte_perm(__float_as_uint(value), __float_as_uint(v.w), bytes); };
    put(mailbox, {carrying(v.x, 0x3215), carrying(v.y, 0x3216), carrying(v.z, 0x3217), ~__float_as_uint(log_total())});
  }

  __device__ void receive(uint4* mailboxes, int count, int stride) {
    constexpr int AT_ONCE = 6;
#pragma unroll 1
    for (; count > 0; count -= AT_ONCE, mailboxes += AT_ONCE * stride) {
      uint4 packed[AT_ONCE];
      for (bool waiting = true; waiting;) {
        waiting = false;
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) packed[i] = i < count ? peek(mailboxes + i * stride) : uint4{0, 0, 0, ~__float_as_uint(LOWEST)};
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) waiting |= packed[i].w == 0;
      }
      Slice parts[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        auto [x, y, z, log] = packed[i];
        auto value = [](unsigned bits) { return __uint_as_float(bits & ~255u); };
        parts[i] = {{value(x), value(y), value(z), value(__byte_perm(__byte_perm(x, y, 0x0400), z, 0x4210))}, __uint_as_float(~log), 1.f};
        if (i < count) put(mailboxes + i * stride, {0, 0, 0, 0});
      }
      absorb(parts);
    }
  }
};
