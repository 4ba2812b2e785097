// Merging partial results, in slices of four dimensions of one row.
//
// Between blocks a slice travels as 16 bytes through a mailbox in global memory. Its last word is inverted, and no
// arithmetic produces all ones. So 0 means "not here yet", and there is no fence. The reader empties the mailbox again.
#pragma once

#include "attend.cuh"

// A row is one head of one new token. A unit, which is a block's work, is one cache head with up to UNIT_ROWS of its rows.
constexpr int UNIT_ROWS = SHARERS * ROWS, UNITS_A_HEAD = (QUERIES * GROUP + UNIT_ROWS - 1) / UNIT_ROWS, UNITS = KV_HEADS * UNITS_A_HEAD;
constexpr int ROW_SLICES = WIDTH / 4, SLICES = UNIT_ROWS * ROW_SLICES;
constexpr int MOST_MERGERS = 16;

// All zeros between launches.
struct Scratch {
  uint4 mailboxes[2 * MOST_SPLITS][UNITS][SLICES];
  unsigned tickets[2 * MOST_SPLITS][UNITS];
};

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

  __device__ static Slice unpacked(uint4 packed) {
    auto [x, y, z, log] = packed;
    auto value = [](unsigned bits) { return __uint_as_float(bits & ~255u); };
    return {{value(x), value(y), value(z), value(__byte_perm(__byte_perm(x, y, 0x0400), z, 0x4210))}, __uint_as_float(~log), 1.f};
  }
};

// Slice n absorbs `count` others, which lie `stride` apart from mailboxes[n * THREADS]. Many loads are in flight together.
template <int N>
__device__ void receive(Slice (&slices)[N], uint4* mailboxes, int count, int stride) {
  constexpr int AT_ONCE = N < 4 ? 6 / N : 2;
#pragma unroll 1
  for (; count > 0; count -= AT_ONCE, mailboxes += AT_ONCE * stride) {
    auto mailbox = [&](int i) { return mailboxes + i % AT_ONCE * stride + i / AT_ONCE * THREADS; };
    uint4 packed[N * AT_ONCE];
    for (bool waiting = true; waiting;) {
      waiting = false;
#pragma unroll
      for (int i = 0; i < N * AT_ONCE; ++i) packed[i] = i % AT_ONCE < count ? peek(mailbox(i)) : uint4{0, 0, 0, ~__float_as_uint(LOWEST)};
#pragma unroll
      for (uint4 one : packed) waiting |= one.w == 0;
    }
#pragma unroll
    for (int n = 0; n < N; ++n) {
      Slice parts[AT_ONCE];
#pragma unroll
      for (int i = 0; i < AT_ONCE; ++i) {
        parts[i] = Slice::unpacked(packed[n * AT_ONCE + i]);
        if (i < count) put(mailbox(n * AT_ONCE + i), {0, 0, 0, 0});
      }
      slices[n].absorb(parts);
    }
  }
}

// The last 2^log_count pieces of a sequence each merge a share of the slices, which is safe only once the very last has started.
// So it takes a ticket for each share as it starts, and the share's own piece takes one as it ends. The second does the work.
struct Mergers {
  int log_count, count, mine;  // `mine` is negative for an earlier piece
  unsigned* tickets;

  __device__ Mergers(Piece piece, Scratch* scratch, int unit) {
    log_count = piece.count < 8 ? 0 : 31 - __clz(min(piece.count / 3, MOST_MERGERS));
    count = 1 << log_count, mine = piece.index - (piece.count - count);
    tickets = &scratch->tickets[piece.first_mailbox + piece.count - count][unit];
  }

  // Thread i learns whether it came second for share i.
  __device__ unsigned take_ticket(bool starting) const {
    int share = threadIdx.x;
    bool last = mine == count - 1, wanted = starting ? last && share < mine : !last && share == mine;
    return wanted ? atomicInc(tickets + share * UNITS, 1) : 0;
  }
};

// Joins the streams' partial results, and those of the sequence's other pieces. Calls finish(slice, its number).
template <class Finish>
__device__ void merge(const Partial* partials, Piece piece, Mergers mergers, unsigned came_second, uint4* mailboxes, Finish finish) {
  constexpr int STRIDE = UNITS * SLICES;
  constexpr int OWNED = (SLICES + THREADS - 1) / THREADS;
  if (threadIdx.x < SLICES) {
    bool sends = mergers.count > 1 || mergers.mine < 0;
    Slice slices[OWNED];
#pragma unroll
    for (int n = 0, number = threadIdx.x; n < OWNED; ++n, number += THREADS) {
      Slice parts[STREAMS];
#pragma unroll
      for (int i = 0; i < STREAMS; ++i) {
        const Partial& part = partials[i * UNIT_ROWS + number / ROW_SLICES];
        parts[i] = {reinterpret_cast<const float4*>(part.sums)[number % ROW_SLICES], part.top, part.total};
      }
      slices[n].absorb(parts);
      if (sends) slices[n].send(mailboxes + piece.index * STRIDE + number);
    }
    if (!sends) receive(slices, mailboxes + threadIdx.x, piece.count - 1, STRIDE);
#pragma unroll
    for (int n = 0; n < OWNED && !sends; ++n) finish(slices[n], n * THREADS + threadIdx.x);
  }
  if (mergers.count == 1 || mergers.mine < 0) return;

  __shared__ unsigned my_shares;
  unsigned second = __ballot_sync(FULL_WARP, came_second);
  if (threadIdx.x == 0) my_shares = second | (mergers.mine == mergers.count - 1) << mergers.mine;
  __syncthreads();
  for (unsigned shares = my_shares; shares; shares &= shares - 1)
    // Neighbouring lanes, one for each merger, divide the pieces of a slice.
    for (int task = threadIdx.x; task < SLICES; task += THREADS) {
      int number = ((__ffs(shares) - 1) * SLICES + task) >> mergers.log_count, first = task & (mergers.count - 1);
      int pieces = (piece.count - first + mergers.count - 1) >> mergers.log_count;
      Slice slice[1];
      receive(slice, mailboxes + first * STRIDE + number, pieces, mergers.count * STRIDE);
      for (int step = 1; step < mergers.count; step *= 2) slice->absorb_lane(step);
      if (first == 0) finish(*slice, number);
    }
}
