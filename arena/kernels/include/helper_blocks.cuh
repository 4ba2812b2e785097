// The leader, which is the first block of a cluster, finishes a row. The others can stay as its helpers, since one
// multiprocessor takes 7 µs or more to reread a flat row. The leader assigns a task, all do it, and each warp reports back.
#pragma once

#include "cluster.cuh"
#include "reduce.cuh"

// Lies in shared memory. A task has 8 or 16 bytes, and one that is all zeros dismisses the helpers.
template <class Task, int BLOCK_THREADS>
struct HelperBlocks {
  static constexpr int REPORTS = CLUSTER * BLOCK_THREADS / 32;
  Task task;
  Mailbox tasks, reports;

  __device__ static int rank() { return blockIdx.x % CLUSTER; }
  __device__ static int warp() { return rank() * (BLOCK_THREADS / 32) + threadIdx.x / 32; }

  // For one thread, before the mailboxes are announced.
  __device__ void open() { tasks.open_for_bytes(sizeof(Task)), reports.open_for_senders(REPORTS); }

  __device__ void assign(Task given) {
    if (0 < threadIdx.x && threadIdx.x < CLUSTER) tasks.send(threadIdx.x, &task, given);
  }

  __device__ void dismiss() { assign({}); }

  // For all of a warp, once each lane has sent so many bytes through `reports`.
  __device__ void report(int bytes) {
    bytes = __reduce_add_sync(FULL_WARP, bytes);
    if (threadIdx.x % 32 == 0) reports.declare(0, bytes);
  }

  // For the helpers. No task comes before all have reported on the last.
  template <class Work>
  __device__ void serve(Work carry_out) {
#pragma unroll 1
    for (int turn = 0; CLUSTER > 1; ++turn) {
      tasks.wait(turn);
      Task given = task;
      if (given.dismisses()) return;
      if (threadIdx.x == 0) tasks.reopen_for_bytes(sizeof(Task));
      carry_out(given);
    }
  }
};
