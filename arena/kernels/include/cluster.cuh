// Messages between the blocks of a cluster, through distributed shared memory. The launcher may define CLUSTER, the
// blocks in one. Without it, or at 1, any GPU can run this.
//
// One thread opens each mailbox. Then all threads call announce_mailboxes, and await_mailboxes before their first send.
// No block may leave while a message is on its way to it.
#pragma once

#include "mbarrier.cuh"

#ifndef CLUSTER
#define CLUSTER 1
#endif

#if CLUSTER > 1
#define CLUSTER_DIMS __cluster_dims__(CLUSTER, 1, 1)

__device__ inline void announce_mailboxes() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}

__device__ inline void await_mailboxes() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

__device__ inline void sync_cluster() { cluster_barrier(); }

// The same place in that block's shared memory.
template <class T>
__device__ inline T* of_block(T* shared, int block) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(block));
  return shared;
}

// Lies in shared memory. Messages travel by st.async, which signals the barrier itself and so needs no fence.
struct Mailbox {
  unsigned long long barrier;

  __device__ unsigned at(int block) const { return in_block(shared_address(this), block); }

  __device__ void open_for_bytes(int bytes) {
    mbarrier_init(shared_address(this), 1), mbarrier_expect(shared_address(this), bytes), mbarrier_publish();
  }

  __device__ void reopen_for_bytes(int bytes) { mbarrier_expect(shared_address(this), bytes); }

  // Each sender then declares how much it has sent, in every turn.
  __device__ void open_for_senders(int senders) { mbarrier_init(shared_address(this), senders), mbarrier_publish(); }

  __device__ void declare(int block, int bytes) {
#if 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1208
    asm volatile("mbarrier.arrive.expect_tx.relaxed.cluster.shared::cluster.b64 _, [%0], %1;" ::"r"(at(block)), "r"(bytes));
#else  // which knows only the slower arrival, with a release
    asm volatile("mbarrier.arrive.expect_tx.release.cluster.shared::cluster.b64 _, [%0], %1;" ::"r"(at(block)), "r"(bytes));
#endif
  }

  // Writes a message of 4, 8 or 16 bytes to `place` in that block.
  template <class Message>
  __device__ void send(int block, Message* place, Message message) {
    static_assert(sizeof(Message) == 4 || sizeof(Message) == 8 || sizeof(Message) == 16);
    unsigned to = in_block(shared_address(place), block), words[4];
    memcpy(words, &message, sizeof(Message));
    if constexpr (sizeof(Message) == 4)
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %2, [%1];" ::"r"(to), "r"(at(block)), "r"(words[0]));
    else if constexpr (sizeof(Message) == 8)
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%2, %3}, [%1];"
                   ::"r"(to), "r"(at(block)), "r"(words[0]), "r"(words[1]));
    else
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
                   ::"r"(to), "r"(at(block)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
  }

  __device__ void wait(int turn = 0) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again;}" ::"r"(shared_address(this)), "r"(turn & 1) : "memory");
  }
};
#else
#define CLUSTER_DIMS

__device__ inline void announce_mailboxes() {}
__device__ inline void await_mailboxes() {}
__device__ inline void sync_cluster() { __syncthreads(); }
template <class T>
__device__ inline T* of_block(T* shared, int) { return shared; }

struct Mailbox {
  __device__ void open_for_bytes(int) {}
  __device__ void reopen_for_bytes(int) {}
  __device__ void open_for_senders(int) {}
  __device__ void declare(int, int) {}
  template <class Message>
  __device__ void send(int, Message* place, Message message) { *place = message; }
  __device__ void wait(int = 0) { __syncthreads(); }
};
#endif
