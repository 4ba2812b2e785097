// The steps that the leader block takes. It rereads only the groups that a step can concern.
#pragma once

#include "helper_blocks.cuh"
#include "histogram.cuh"
#include "lists.cuh"
#include "summary.cuh"

constexpr int WARPS = THREADS / 32, OWNED = GROUPS / THREADS;
constexpr int BATCH = 2;     // lines that a team looks at together
constexpr int QUEUED = 128;  // tokens, for each warp

// Sorts as 64 bits, the best first.
struct __align__(16) Entry {
  unsigned inverted_id, key;
  float weight, score;

  __device__ Token token() const { return {value_of(key), int(~inverted_id)}; }
};

// To weigh the tokens that reach a cut.
struct __align__(16) WeighTask {
  Token cut;
  float top;
  int wanted;

  __device__ bool dismisses() const { return !wanted; }
};

using Helpers = HelperBlocks<WeighTask, THREADS>;

struct Shared {
  Summary summaries[GROUPS];
  Token listed[GROUPS];  // a group's first id, and the least logit that is wanted of it
  Entry sorted[MOST_SHORT_K];
  union {
    Entry shortlist[THREADS];
    double masses[Helpers::REPORTS];
  };
  int queues[WARPS][QUEUED];
  Histogram histogram;
  uint4 partial[2][WARPS];
  int num_listed, num_shortlisted;
  Mailbox mailbox;
  Helpers helpers;
};

extern __shared__ Token cache[];  // [CACHED]

// The token with the best score so far.
struct Argmax {
  float score;
  Token token;

  __device__ void absorb(Argmax other) {
    if (other.score > score || (other.score == score && other.token.id < token.id)) *this = other;
  }

  __device__ Argmax best_of_warp() const {
    unsigned key = key_of(score), best = __reduce_max_sync(FULL_WARP, key);
    int id = __reduce_min_sync(FULL_WARP, key == best ? token.id : LAST_TOKEN);
    return {value_of(best), {__shfl_sync(FULL_WARP, token.logit, last_lane(key == best && token.id == id)), id}};
  }
};

__device__ Argmax no_token() { return {minus_infinity(), {minus_infinity(), LAST_TOKEN}}; }

// A lane's share of a line.
struct Part {
  Chunk chunk;
  int first;
  float bound;
};

struct Leader {
  Logits row;
  Request request;
  Shared& s;
  float top, inverse_temperature;
  int turn = 0, tasks = 0, listed_before = 0;
  int cached = -1;  // tokens in the cache, which then holds all that can still matter

  __device__ Summary own(int i) const { return s.summaries[i * THREADS + threadIdx.x]; }
  __device__ float scaled(float logit) const { return (logit - top) * inverse_temperature; }
  __device__ float weight(float logit) const { return fast_exp2((logit - top) * (LOG2_E * inverse_temperature)); }
  __device__ float score(Token token) const { return scaled(token.logit) + request.noise.gumbel(token.id); }

  // Each lane gets the value of one warp. Buffers alternate, so one barrier is enough.
  template <class Value>
  __device__ Value exchanged(Value of_warp) { return across_warps<WARPS>(of_warp, s.partial[turn ^= 1]); }

  __device__ Argmax best(Argmax mine) { return exchanged(mine.best_of_warp()).best_of_warp(); }

  // The softmax's denominator, from one of the sums of each summary.
  __device__ float whole_mass(float Summary::*sum, float scale) {
    float mass = 0.f;
    for (int i = 0; i < OWNED; ++i) mass += own(i).*sum * fast_exp2((own(i).top - top) * scale);
    return warp_sum<WARPS>(exchanged(warp_sum(mass)));
  }

  // Calls visit(parts, whether they are the last) in whole warps, on all lines of the groups that reach the cut and their
  // own bound, or on this block's share of those. A barrier must follow.
  template <class Bound, class Visit>
  __device__ void for_lines(Token cut, Bound bound_of, Visit visit, bool shared = false) {
    Token groups[OWNED];
    bool wanted[OWNED];
#pragma unroll
    for (int i = 0, group = threadIdx.x; i < OWNED; ++i, group += THREADS) {
      groups[i] = {fmaxf(bound_of(own(i)), cut.bound_from(group * GROUP_SIZE)), group * GROUP_SIZE};
      wanted[i] = own(i).top >= groups[i].logit && (!shared || is_own(group));
    }
    append(&s.num_listed, wanted, [&](int i, int slot) { s.listed[slot - listed_before] = groups[i]; });
    __syncthreads();
    unsigned lines = (s.num_listed - listed_before) * LINES, team = threadIdx.x % 32 / 8 * WARPS;  // a few lines go to as many warps
    listed_before = s.num_listed;
    auto part_of = [&](unsigned line) {
      Token group = line < lines ? s.listed[line / LINES] : Token{0.f, LAST_TOKEN + 1};
      int first = group.id + line % LINES * LINE + threadIdx.x % 8 * CHUNK;
      return Part{row.load(first), first, group.logit};
    };
    Part parts[BATCH], next[BATCH];
    for (int i = 0; i < BATCH; ++i) next[i] = part_of(threadIdx.x / 32 + team + i * TEAMS);
#pragma unroll 1
    for (unsigned start = threadIdx.x / 32; start < lines; start += BATCH * TEAMS) {
      bool last = start + BATCH * TEAMS >= lines;
      for (int i = 0; i < BATCH; ++i) parts[i] = next[i];
      if (!last)
        for (int i = 0; i < BATCH; ++i) next[i] = part_of(start + team + (BATCH + i) * TEAMS);
      for (Part& part : parts) part.chunk.mask();
      visit(parts, last);
    }
  }

  // The same for single tokens that reach both. Each warp queues their ids, so that its lanes visit them side by side.
  template <class Bound, class Visit>
  __device__ void for_tokens(Token cut, Bound bound_of, Visit visit) {
#pragma unroll 1
    for (int slot = threadIdx.x; slot < cached; slot += THREADS)
      if (cache[slot].reaches(cut)) visit(cache[slot]);
    if (cached >= 0) return;
    int *queue = s.queues[threadIdx.x / 32], queued = 0;
    for_lines(cut, bound_of, [&](const Part (&parts)[BATCH], bool last) {
      unsigned hits = parts[0].chunk.reaching(parts[0].bound) | parts[1].chunk.reaching(parts[1].bound) >> 4;
      int slot = queued + inclusive_sum(__popc(hits)) - __popc(hits);
      queued += __reduce_add_sync(FULL_WARP, __popc(hits));
#pragma unroll 1
      for (;; slot -= QUEUED, queued -= QUEUED) {
#pragma unroll 1
        while (hits && slot < QUEUED) {
          unsigned bit = take_highest(hits);
          queue[slot++] = parts[0].first + Chunk::place(bit) + (bit & 4 ? 0 : parts[1].first - parts[0].first);
        }
        if (queued <= (last ? 0 : QUEUED)) break;
        __syncwarp();
#pragma unroll 1
        for (int i = threadIdx.x % 32; i < min(queued, QUEUED); i += 32)
          if (Token token = {row[queue[i]], queue[i]}; token.reaches(cut)) visit(token);
        __syncwarp();
      }
    });
  }

  template <class Visit>
  __device__ void for_tokens(Token cut, Visit visit) {
    for_tokens(cut, [](Summary) { return LOWEST; }, visit);
  }

  // Returns how many tokens reach the cut.
  __device__ int fill_cache(Token cut) {
    cached = -1;
    __syncthreads();
    if (threadIdx.x == 0) s.num_shortlisted = 0;
    for_tokens(cut, [&](Token token) {
      if (int slot = atomicAdd(&s.num_shortlisted, 1); slot < CACHED) cache[slot] = token;
    });
    __syncthreads();
    if (s.num_shortlisted <= CACHED) cached = s.num_shortlisted;
    return s.num_shortlisted;
  }

  // Of this warp's tokens that reach a cut. In float64, so that neither the order of a list nor the size of the batch shows.
  __device__ double weigh(Token cut, bool shared) {
    double mine = 0.;
    auto add = [&](const Part (&parts)[BATCH], bool) {
#pragma unroll
      for (const Part& part : parts) {
        if (part.first >= row.size) continue;
        float mass = 0.f, bound = cut.bound_from(part.first + CHUNK - 1);
#pragma unroll
        for (int n = 0; n < CHUNK; ++n) mass += part.chunk[n] >= bound ? weight(part.chunk[n]) : 0.f;
#pragma unroll 1
        for (int n = cut.id - part.first; 0 <= n && n < CHUNK - 1; --n)  // the ties in the cut's own chunk
          if (part.chunk[n] == cut.logit) mass += weight(cut.logit);
        mine += mass;
      }
    };
    if (cached >= 0) for_tokens(cut, [&](Token token) { mine += weight(token.logit); });
    else for_lines(cut, [](Summary) { return LOWEST; }, add, shared);
    return warp_sum(mine);
  }

  __device__ void report(double mass) {
    if (threadIdx.x % 32 == 0) s.helpers.reports.send(0, s.masses + s.helpers.warp(), mass);
    s.helpers.report(threadIdx.x % 32 ? 0 : sizeof(mass));
  }

  // The helpers join in if many groups reach the cut.
  __device__ double mass_reaching(Token cut) {
    bool shared = CLUSTER > 1 && cached < 0 && __syncthreads_count(own(0).top >= cut.logit) > TEAMS / 2;
    if (shared) s.helpers.assign({cut, top, true});
    double mass = weigh(cut, shared);
    if (!shared) return warp_sum<WARPS>(exchanged(mass));
    report(mass);
    s.helpers.reports.wait(tasks++);
    mass = 0.;
#pragma unroll
    for (int i = 0; i < Helpers::REPORTS; i += 32) mass += s.masses[i + threadIdx.x % 32];
    return warp_sum(mass);
  }

  __device__ int count_reaching(float logit) {
    int mine = 0;
    for_lines({logit, LAST_TOKEN}, [](Summary) { return LOWEST; }, [&](const Part (&parts)[BATCH], bool) {
      for (const Part& part : parts) mine += __popc(part.chunk.reaching(logit));
    });
    return warp_sum<WARPS>(exchanged(__reduce_add_sync(FULL_WARP, mine)));
  }
};
