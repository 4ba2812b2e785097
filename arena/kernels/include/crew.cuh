// The first block of a cluster finishes a row, and the others can stand by, since one multiprocessor takes 7 µs or more
// to reread a flat row. The first gives an order, all carry it out, and each warp reports back.
#pragma once

#include "cluster.cuh"
#include "reduce.cuh"

constexpr int REPORTS = CLUSTER * THREADS / 32;

// Lies in shared memory. An order has 8 or 16 bytes, and one that is all zeros dismisses the others.
template <class Order>
struct Crew {
  Order order;
  Inbox orders, reports;

  __device__ static int rank() { return blockIdx.x % CLUSTER; }
  __device__ static int warp() { return rank() * (THREADS / 32) + threadIdx.x / 32; }

  // For one thread, before the inboxes are announced.
  __device__ void open() { orders.open_for_bytes(sizeof(Order)), reports.open_for_senders(REPORTS); }

  __device__ void give(Order given) {
    if (0 < threadIdx.x && threadIdx.x < CLUSTER) orders.send(threadIdx.x, &order, given);
  }

  __device__ void dismiss() { give({}); }

  // For all of a warp, once each lane has sent so many bytes through `reports`.
  __device__ void report(int bytes) {
    bytes = __reduce_add_sync(FULL_WARP, bytes);
    if (threadIdx.x % 32 == 0) reports.declare(0, bytes);
  }

  // For the other blocks. No order comes before all have reported on the last.
  template <class Work>
  __device__ void serve(Work carry_out) {
#pragma unroll 1
    for (int turn = 0; CLUSTER > 1; ++turn) {
      orders.wait(turn);
      Order given = order;
      if (given.dismisses()) return;
      if (threadIdx.x == 0) orders.reopen_for_bytes(sizeof(Order));
      carry_out(given);
    }
  }
};
