// The one pass over a row, which leaves each group's maximum and sum with the cluster's first block.

struct Shared {
  float2 summary[GROUPS];  // maximum, and sum above the current bar
  int listed[GROUPS];
  int shortlist[THREADS];
  float4 shortlist_probs[THREADS / 4];
  Histogram histogram;
  uint4 finalists[2][WARPS];
  Tally partial[3][WARPS];
  int num_listed, num_shortlisted;
  unsigned long long arrived;
};

#if CLUSTER > 1
__device__ unsigned address(const void* shared) { return __cvta_generic_to_shared(shared); }

__device__ unsigned address_in_first_block(const void* shared) {
  unsigned mapped;
  asm("mapa.shared::cluster.u32 %0, %1, 0;" : "=r"(mapped) : "r"(address(shared)));
  return mapped;
}

// Summaries travel by st.async, which signals an mbarrier itself and so needs no fence.
__device__ void open_mailbox(Shared& s) {
  if (threadIdx.x == 0)
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
        "fence.mbarrier_init.release.cluster;" ::"r"(address(&s.arrived)), "n"(GROUPS * 8) : "memory");
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed.aligned;");
}

__device__ void await_mailbox() { asm volatile("barrier.cluster.wait.aligned;"); }

__device__ void post(Shared& s, int group, float top, float sum) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::"r"(
                   address_in_first_block(&s.summary[group])),
               "f"(top), "f"(sum), "r"(address_in_first_block(&s.arrived)));
}

__device__ void await_post(Shared& s) {
  __syncthreads();
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], 0;"
      "@!done bra again;}" ::"r"(address(&s.arrived)) : "memory");
}
#else
__device__ void open_mailbox(Shared&) {}
__device__ void await_mailbox() {}
__device__ void post(Shared& s, int group, float top, float sum) { s.summary[group] = {top, sum}; }
__device__ void await_post(Shared&) { __syncthreads(); }
#endif

__device__ void summarise(Row row, Shared& s) {
  constexpr int STEPS = GROUPS / (CLUSTER * TEAMS);
  constexpr int AT_ONCE = STEPS < 2 ? STEPS : 2;
  int first = blockIdx.x % CLUSTER * TEAMS + threadIdx.x / 8;
  open_mailbox(s);
#pragma unroll 1
  for (int step = 0; step < STEPS; step += AT_ONCE) {
    float top[AT_ONCE] = {}, sum[AT_ONCE] = {};
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i)
      row.read(first + (step + i) * CLUSTER * TEAMS, [&](float p, int) { top[i] = fmaxf(top[i], p), sum[i] += p; });
    if (step == 0) await_mailbox();
#pragma unroll
    for (int i = 0; i < AT_ONCE; ++i) {
      top[i] = team_max(top[i]), sum[i] = lane_sum<8>(sum[i]);
      if (threadIdx.x % 8 == 0) post(s, first + (step + i) * CLUSTER * TEAMS, top[i], sum[i]);
    }
  }
}

// Lists the groups that reach a bound, and returns their number. The list must be empty.
__device__ int list_groups(float bound, Shared& s) {
  for (int i = 0; i < OWNED; ++i) {
    int group = i * THREADS + threadIdx.x;
    if (s.summary[group].x >= bound) s.listed[atomicAdd(&s.num_listed, 1)] = group;
  }
  __syncthreads();
  return s.num_listed;
}

// Bins of 1/32 of an octave, from 2^-31 to 2.
constexpr int LOWEST_BITS = 0x30000000, BIN_SHIFT = 18;

__device__ float bin_start(int bin) { return bin ? __int_as_float(LOWEST_BITS + (bin << BIN_SHIFT)) : 0.f; }

// The bin of the k-th largest maximum, whose start is a lower bound on the k-th largest token. Needs a clear histogram.
__device__ int bin_of_maximum(int k, Shared& s) {
  for (int i = 0; i < OWNED; ++i) {
    int bits = __float_as_int(s.summary[i * THREADS + threadIdx.x].x);
    s.histogram.add(min(max(bits - LOWEST_BITS, 0) >> BIN_SHIFT, 1023));
  }
  __syncthreads();
  return s.histogram.find(k);
}
