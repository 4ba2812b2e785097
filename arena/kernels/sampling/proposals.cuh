// Independent draws from a row, one for each warp, in the time of one. A race, unlike a running sum, cannot round its way
// to an item of weight zero.

// What a lane needs for one draw: its speeds in three exponential races, and the warp's two uniforms.
struct DrawNoise {
  float speeds[3], uniforms[2];

  DrawNoise() = default;
  __device__ DrawNoise(uint4 words) : speeds{speed_of(words.x), speed_of(words.y), speed_of(words.z)} {
    for (int i = 0; i < 2; ++i) uniforms[i] = (__shfl_sync(FULL_WARP, words.w, i) >> 8) * 0x1p-24f;
  }

  // Makes the compiler work it out here, and not where it is first needed.
  __device__ DrawNoise pinned() {
    asm volatile("" : "+f"(speeds[0]), "+f"(speeds[1]), "+f"(speeds[2]));
    return *this;
  }
};

// A warp draws one of 32 N items in proportion to its weight. Its lanes race, and the winner chooses among its own.
template <int N, class Weight>
__device__ Choice draw(Weight weight_of, float speed, float uniform) {
  float total = 0.f;
#pragma unroll 8
  for (int i = 0; i < N; ++i) total += weight_of(i * 32 + threadIdx.x % 32);
  float left = uniform * total;
  Choice mine = {0.f, 0};
#pragma unroll 8
  for (int i = 0; i < N; ++i) {
    int index = i * 32 + threadIdx.x % 32;
    float weight = weight_of(index);
    if (weight > 0.f && left >= 0.f) mine = {weight, index};
    left -= weight;
  }
  return mine.of_lane(fastest(race_key(total, speed)));
}

// Each lane holds one, in the order of the warps.
struct Proposals {
  Choice mine;

  // If there is none, its weight is prob.
  __device__ Choice first_above(float prob) const {
    unsigned lanes = __ballot_sync(FULL_WARP, mine.weight > prob);
    return lanes ? mine.of_lane(__ffs(lanes) - 1) : Choice{prob, 0};
  }
};

// A stretch of groups, then a group, both by weight, and then one of its tokens above `bar`.
template <class Weight>
__device__ Proposals propose(Row row, Weight group_weight, float bar, DrawNoise noise, Shared& s) {
  unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  float mass = 0.f;
#pragma unroll
  for (int i = 0; i < OWNED; ++i) mass += group_weight((warp * OWNED + i) * 32 + lane);
  mass = warp_sum(mass);
  if (lane == 0) s.stretch_masses[warp] = mass;
  __syncthreads();
  int stretch = fastest(race_key(lane < WARPS ? s.stretch_masses[lane] : 0.f, noise.speeds[0])) % WARPS * OWNED * 32;
  int group = stretch + draw<OWNED>([&](int i) { return group_weight(stretch + i); }, noise.speeds[1], noise.uniforms[0]).index;
  auto token_weight = [&](int i) {
    float p = row.at(group * GROUP_SIZE + i);
    return p > bar ? p : 0.f;
  };
  Choice token = draw<LINES>(token_weight, noise.speeds[2], noise.uniforms[1]);
  if (lane == 0) s.proposals[warp] = {token.weight, group * GROUP_SIZE + token.index};
  __syncthreads();
  return {s.proposals[lane % WARPS]};
}
