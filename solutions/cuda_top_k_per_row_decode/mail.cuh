// Sending pairs of words to the first block of the cluster.

__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

#if CLUSTER > 1
__shared__ unsigned long long arrived;

__device__ unsigned in_first_block(const void* shared) {
  unsigned mapped;
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(mapped) : "r"(address(shared)));
  return mapped;
}

__device__ void open_mailbox() {
  if (threadIdx.x == 0)
    asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(address(&arrived)), "n"(CLUSTER) : "memory");
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}

__device__ void await_mailbox() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// st.async signals the mbarrier itself, and so needs no fence.
__device__ void post(unsigned to, int a, int b) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];" ::"r"(to), "r"(a), "r"(b),
               "r"(in_first_block(&arrived)));
}

// One thread of each block says how many pairs the block has posted.
__device__ void declare(int pairs) {
  asm volatile("mbarrier.arrive.expect_tx.relaxed.cluster.shared::cluster.b64 _, [%0], %1;" ::"r"(in_first_block(&arrived)), "r"(8 * pairs));
}

__device__ void await_post() {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0;"
      "@!done bra again;}" ::"r"(address(&arrived)) : "memory");
}
#else
__device__ unsigned in_first_block(const void* shared) { return address(shared); }
__device__ void open_mailbox() {}
__device__ void await_mailbox() {}
__device__ void post(unsigned to, int a, int b) { asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(a), "r"(b) : "memory"); }
__device__ void declare(int) {}
__device__ void await_post() { __syncthreads(); }
#endif
