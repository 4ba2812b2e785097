// Merging partial results: a warp holds one head, four values to a lane.
//
// Between blocks they pass through mailboxes in global memory. A word of all ones, which no
// arithmetic produces, means "not here yet", so there is no fence and no counter. The reader
// empties a mailbox again. A block waits only for earlier blocks, which the card starts first.

constexpr unsigned EMPTY = 0xffffffffu;

struct Slice {
  float4 sums = {};
  float top = minus_infinity(), total = 0.f;

  __device__ static Slice of(const Partial& partial) {
    return {reinterpret_cast<const float4*>(partial.sums)[threadIdx.x % 32], partial.top, partial.total};
  }

  __device__ void absorb(Slice other) {
    float highest = fmaxf(top, other.top), a = power_of_two(top - highest), b = power_of_two(other.top - highest);
    sums = {sums.x * a + other.sums.x * b, sums.y * a + other.sums.y * b, sums.z * a + other.sums.z * b,
            sums.w * a + other.sums.w * b};
    top = highest, total = total * a + other.total * b;
  }

  __device__ void finish(uint2* output, float* lse, long long head) const {
    float share = total == 0.f ? 0.f : __fdividef(1.f, total);
    output[head * 32 + threadIdx.x % 32] = {bfloat16_pair(sums.x * share, sums.y * share),
                                            bfloat16_pair(sums.z * share, sums.w * share)};
    if (threadIdx.x % 32 == 0) lse[head] = top + __log2f(total);
  }

  __device__ void send(Partial* mailbox) const {
    asm volatile("st.relaxed.gpu.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(mailbox->sums + threadIdx.x % 32 * 4), "f"(sums.x),
                 "f"(sums.y), "f"(sums.z), "f"(sums.w));
    if (threadIdx.x % 32 == 0)
      asm volatile("st.relaxed.gpu.v2.f32 [%0], {%1,%2};" ::"l"(&mailbox->top), "f"(top), "f"(total));
  }

  __device__ void peek(const Partial* mailbox) {
    asm volatile("ld.relaxed.gpu.v4.f32 {%0,%1,%2,%3}, [%6]; ld.relaxed.gpu.v2.f32 {%4,%5}, [%7];"
                 : "=&f"(sums.x), "=&f"(sums.y), "=&f"(sums.z), "=&f"(sums.w), "=&f"(top), "=&f"(total)
                 : "l"(mailbox->sums + threadIdx.x % 32 * 4), "l"(&mailbox->top) : "memory");
  }

  __device__ bool missing() const {
    auto empty = [](float word) { return __float_as_uint(word) == EMPTY; };
    return empty(sums.x) | empty(sums.y) | empty(sums.z) | empty(sums.w) | empty(top) | empty(total);
  }

  template <int AT_ONCE>
  __device__ void receive(Partial* mailboxes, int count, int stride) {
    float empty = __uint_as_float(EMPTY);
#pragma unroll 1
    for (; count > 0; count -= AT_ONCE, mailboxes += AT_ONCE * stride) {
      Slice parts[AT_ONCE];
      for (bool waiting = true; __any_sync(WARP, waiting);) {
        waiting = false;
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
          if (i < count) parts[i].peek(mailboxes + i * stride);
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i) waiting |= parts[i].missing();
      }
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        absorb(parts[i]);
        if (i < count) Slice{{empty, empty, empty, empty}, empty, empty}.send(mailboxes + i * stride);
      }
    }
  }
};
