"""Each of the library's headers, alone: it compiles without the others, and on a GPU it computes what it should."""

from typing import NamedTuple

import pytest
import torch

from arena.kernels.launch import Kernel, tensor_map
from arena.kernels.runtime import compiler
from arena.kernels.verification.torch_backend import _philox

SIZE = 256  # threads, each of which writes `out[t]`; `x` has four times as many values
T = torch.arange(SIZE)


class Case(NamedTuple):
    body: str
    expected: object  # a function of x
    cluster: int = 1
    tolerance: float = 1e-5


def ranks(x):
    return (x[None, :SIZE] > x[:SIZE, None]).sum(1)


def of_mma(x):
    """With every fragment of b at 1, each result is the sum of a row of a. A quad of lanes holds two rows."""
    return 4 * x[:SIZE].bfloat16().float().view(-1, 4).sum(1).repeat_interleave(4)


def swizzled(x):
    row, piece, within = T // 32, T % 32 // 4, T % 4
    return x.view(-1, 32)[row, (piece ^ row) * 4 + within]


CASES = {
    "cluster": Case(
        """__shared__ Mailbox mailbox; __shared__ float received[256];
        if (t == 0) mailbox.open_for_bytes(4 * 256);
        __syncthreads(), announce_mailboxes(), await_mailboxes();
        mailbox.send(1 - blockIdx.x, received + t, x[256 * blockIdx.x + t]);
        mailbox.wait(), sync_cluster();
        if (blockIdx.x == 0) out[t] = received[t];""",
        lambda x: x[256:512],
        cluster=2,
    ),
    "helper_blocks": Case(
        """struct Task { int offset, wanted; __device__ bool dismisses() const { return !wanted; } };
        __shared__ __align__(16) HelperBlocks<Task, 256> helpers; __shared__ float parts[2][256];
        if (t == 0) helpers.open();
        __syncthreads(), announce_mailboxes(), await_mailboxes();
        auto work = [&](Task task) {
          helpers.reports.send(0, &parts[helpers.rank()][t], x[task.offset + 256 * helpers.rank() + t]);
          helpers.report(4);
        };
        if (blockIdx.x) return helpers.serve(work);
        helpers.assign({512, 1}), work({512, 1}), helpers.reports.wait(), helpers.dismiss();
        out[t] = parts[0][t] + parts[1][t];""",
        lambda x: x[512:768] + x[768:],
        cluster=2,
    ),
    "histogram": Case(
        """__shared__ Histogram histogram;
        histogram.clear<256>(), __syncthreads();
        histogram.add(int(fabsf(x[t]) * 128)), __syncthreads();
        int k = 1 + t / 32 * 30;
        out[t] = histogram.find(k);""",
        lambda x: (x[:SIZE].abs() * 128).floor().sort(descending=True).values[T // 32 * 30],
    ),
    "lists": Case(
        """__shared__ int count; __shared__ float list[512];
        if (t == 0) count = 0;
        __syncthreads();
        bool wanted[2] = {x[t] > 0, x[256 + t] > 0};
        append(&count, wanted, [&](int i, int slot) { list[slot] = x[256 * i + t]; }), __syncthreads();
        float four[4] = {x[0], x[1], x[2], x[3]}, sum = pick<4>(four, t % 4);
        for (int i = 0; i < count; ++i) sum += list[i];
        out[t] = sum;""",
        lambda x: x[:512].relu().sum() + x[T % 4],
    ),
    "mbarrier": Case(
        """__shared__ unsigned long long barrier; __shared__ float values[256];
        if (t == 0) mbarrier_init(shared_address(&barrier), 256), mbarrier_publish();
        cluster_barrier();
        values[t] = x[t], mbarrier_arrive(shared_address(&barrier), 0), mbarrier_wait(shared_address(&barrier), 0);
        out[t] = values[255 - t];""",
        lambda x: x[:SIZE].flip(0),
    ),
    "memory": Case(
        "prefetch_l2(x); out[t] = load_four(x + 4 * t, t, 100, 7.f).w;", lambda x: x[3::4].where(T < 100, 7)
    ),
    "mma": Case(
        """unsigned a = to_pair<BFLOAT16>(x[t], x[t]), one = to_pair<BFLOAT16>(1.f, 1.f); float c[4] = {};
        mma<BFLOAT16>(c, {a, 0, a, 0}, one, one);
        out[t] = c[0];""",
        of_mma,
    ),
    "noise": Case(
        # MurmurHash3 of the word 0x87654321, and the fast exponential over the exact one
        """bool right = murmur_finish(murmur_round(0, 0x87654321u), 4) == 0xF55B516Bu;
        unsigned word = 0x9E3779B9u * (t + 1) >> t % 32;
        out[t] = right * fast_exponential(word) / exponential(word);""",
        lambda x: torch.ones(SIZE),
        tolerance=3e-5,
    ),
    "numeric": Case(
        """float rounded = to_float<FLOAT16>(to_pair<FLOAT16>(0.f, x[t]), true);
        out[t] = fast_exp2(value_of(key_of(rounded))) + (key_of(x[t]) > key_of(x[t + 1]));""",
        lambda x: x[:SIZE].half().float().exp2() + (x[:SIZE] > x[1 : SIZE + 1]),
    ),
    "opaque": Case(
        """__shared__ float shared[256]; auto& values = opaque_shared(shared);
        values[opaque(t)] = *opaque_global(x + t), __syncthreads();
        out[t] = shared[opaque_uniform(t / 32)];""",
        lambda x: x[T // 32],
    ),
    "philox": Case(
        "out[t] = uniform(philox({t, 1, 2, 3}, 4, 5).z);", lambda x: (_philox(T, 1, 2, 3, 4, 5)[2] + 0.5) / 2**32
    ),
    "radix": Case(
        """__shared__ Histogram histogram; KeyRange<unsigned> range = {0, 0x7fffffff}; int rank = 100;
        while (range.low < range.high) {
          histogram.clear<256>(), __syncthreads();
          radix_pass(range, rank, histogram, [&](auto count) { count(__float_as_uint(fabsf(x[t])), 1); });
          __syncthreads();
        }
        out[t] = __uint_as_float(range.low);""",
        lambda x: x[:SIZE].abs().topk(100).values[-1].expand(SIZE),
        tolerance=0,
    ),
    "rank": Case(
        """rank_all_pairs<256, 4, int>(256, 256, [&](int slot) { return x[slot]; },
            [&](int& sum, float mine, int first) { sum += x[first + t % 4] > mine; },
            [&](int slot, float, int sum) { out[slot] = sum; });""",
        ranks,
    ),
    "reduce": Case(
        """__shared__ float buffer[8];
        out[t] = warp_sum<8>(across_warps<8>(warp_max(x[t]), buffer)) + inclusive_sum(int(x[t] > 0));""",
        lambda x: x[:SIZE].view(8, 32).amax(1).sum() + (x[:SIZE] > 0).view(8, 32).cumsum(1).flatten(),
    ),
    "row": Case(
        """Row<BFLOAT16, true> halves = {reinterpret_cast<const unsigned short*>(x), 800};
        Row<FLOAT32, false> floats = {reinterpret_cast<const unsigned*>(x) + 1, 401};
        out[t] = fmaxf(halves.four_at(4 * t, 0, minus_infinity()).y, -9.f) + floats.four_at(4 * t, 0, 5.f).x;""",
        lambda x: x.view(torch.bfloat16)[4 * T + 1].float().where(T < 200, -9) + x[4 * T + 1].where(T <= 100, 5),
    ),
    "threshold": Case(
        "out[t] = safe_rank(t, 9.f, 2.f, 0.5f) + (jittered(t) >= t && jittered(t) <= t + 1);", lambda x: T + 7
    ),
    "tma": Case(
        """__shared__ __align__(1024) float box[256]; __shared__ unsigned long long barrier;
        unsigned at = shared_address(&barrier);
        if (t == 0) {
          mbarrier_init(at, 1), mbarrier_publish(), mbarrier_expect(at, 1024);
          tma_copy<1>(shared_address(box), reinterpret_cast<const TensorMap&>(map), 0, 0, at, 0x1000000000000000ull);
        }
        __syncthreads(), mbarrier_wait(at, 0);
        out[t] = box[t];""",
        swizzled,
    ),
}
_SOURCE = """#include "%s.cuh"
struct __align__(64) Map { char bytes[128]; };
extern "C" __global__ void %s test(const __grid_constant__ Map map, const float* x, float* out) {
  unsigned t = threadIdx.x;
  %s
}
"""


def source_of(header, folder):
    case, file = CASES[header], folder / "test.cu"
    file.write_text(_SOURCE % (header, "CLUSTER_DIMS" * (case.cluster > 1), case.body))
    return file


def test_every_header_compiles_alone(tmp_path):
    for header in compiler.HEADERS.iterdir():
        cubin = compiler.compile_cubin(source_of(header.stem, tmp_path), (9, 0), {"CLUSTER": 2})
        assert b".text.test" in cubin


@pytest.mark.gpu
@pytest.mark.parametrize("header", CASES)
def test_a_header_computes_what_it_should(header, tmp_path):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs Hopper")
    case, x = CASES[header], torch.randn(4 * SIZE, generator=torch.Generator().manual_seed(1))
    kernel = Kernel(source_of(header, tmp_path), "test", "tensor_map map, float32* x, float32* out")
    on_gpu, out = x.cuda(), torch.full((SIZE,), torch.nan, device="cuda")
    box = tensor_map(on_gpu.view(-1, 32), 8)
    kernel.launch(case.cluster, SIZE, box, on_gpu, out, defines={"CLUSTER": case.cluster})
    torch.testing.assert_close(out.cpu(), case.expected(x).float(), rtol=case.tolerance, atol=case.tolerance)
