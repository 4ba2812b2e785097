// Every block of a cluster gets every group's summary, so each warp can reach a step's verdict by itself.

// For each step and group: the log-sums of target and draft, or a greedy request's maximum and its id.
extern __shared__ float2 summaries[];
__shared__ unsigned long long arrived[STEPS];

#if CLUSTER > 1
__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ void open_mailboxes() {
  if (threadIdx.x < STEPS)
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
        "fence.mbarrier_init.release.cluster;" ::"r"(address(arrived + threadIdx.x)), "n"(GROUPS * 8) : "memory");
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}

__device__ void await_mailboxes() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

// st.async signals the mbarrier itself, and so needs no fence.
__device__ void post(int step, int group, float2 summary) {
  if (threadIdx.x % 32 < CLUSTER && group < GROUPS)
    asm volatile(
        "{.reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [to], {%3, %4}, [barrier];}" ::"r"(
            address(summaries + step * GROUPS + group)),
        "r"(address(arrived + step)), "r"(threadIdx.x % 32), "f"(summary.x), "f"(summary.y));
}

__device__ void await_post(int step) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0;"
      "@!done bra again;}" ::"r"(address(arrived + step)) : "memory");
}
#else
__device__ void open_mailboxes() {}
__device__ void await_mailboxes() {}
__device__ void await_post(int) { __syncthreads(); }

__device__ void post(int step, int group, float2 summary) {
  if (threadIdx.x % 32 == 0 && group < GROUPS) summaries[step * GROUPS + group] = summary;
}
#endif

// Lane l gets the groups l, l + 32 and so on.
__device__ void collect(int step, float (&first)[OWNED], float (&second)[OWNED]) {
#pragma unroll
  for (int n = 0; n < OWNED; ++n) {
    int group = n * 32 + threadIdx.x % 32;
    float2 summary = group < GROUPS ? summaries[step * GROUPS + group] : float2{minus_infinity(), minus_infinity()};
    first[n] = summary.x, second[n] = summary.y;
  }
}
