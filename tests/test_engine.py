"""What a serving engine does with the kernels, on a GPU."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from workloads import ONE_OF_EACH, inputs_of

import arena
from arena import kernels
from arena.kernels.launch import Kernel
from arena.kernels.require import INTEGERS
from arena.kernels.runtime import scratch
from arena.tensors.inputs import call

pytestmark = pytest.mark.gpu
BACKENDS = pytest.mark.parametrize("kind", ["cuda", "triton"])
LARGE = {
    "top_k_sampling": "b1-k50",
    "top_p_sampling": "b8-p90",
    "top_k_per_row_decode": "r1-n129280-k1024",
    "gqa_paged_decode": "b1-t32768",
    "fused_mm_sampling": "b130",
    "rejection_sampling": "r16-k3-draft",
    "sample_from_logits": "b48-v128256-mixed",
    "paged_attention": "b8-l4096-h32-kv8-ps64",
}


def backend(kind, name):
    return getattr(kernels, name).using(kind)


def repeatable(name, run, number=0):
    """A function whose answer is the same at every call."""
    problem, inputs = inputs_of(name, LARGE[name], "cuda", number)
    for argument in {"top_k", "top_p"} & inputs.keys() if "sampling" in name else ():
        inputs["probs"][:, 777] += 1  # no tie for the first place
        inputs[argument].fill_(argument == "top_k")

    def answer():
        found = call(problem, run, inputs)
        if name == "rejection_sampling":
            return found[0] * (torch.arange(found[0].shape[1], device="cuda") < found[1][:, None])
        return found.sort().values if name == "top_k_per_row_decode" else found

    return answer


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, work()


def close(got, expected):
    torch.testing.assert_close(got, expected, rtol=0.02, atol=4e-3)


@BACKENDS
@pytest.mark.parametrize("name", LARGE)
def test_graphs_threads_and_side_streams_give_the_plain_answer(name, kind):
    answers = [repeatable(name, backend(kind, name), number) for number in range(3)]
    graphs = [captured(answer) for answer in answers]  # the first capture compiles, too
    expected = [answer() for answer in answers]
    torch.cuda.synchronize()

    def work(number):
        found = [answers[number]() for _ in range(10)]  # all threads share the default stream
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(20):
                graphs[number][0].replay()
                found.append(answers[number]())
        return [*found, graphs[number][1]]

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(work, range(3)))
    torch.cuda.synchronize()
    for own, wanted in zip(found, expected, strict=True):
        torch.testing.assert_close(own, [wanted] * len(own), rtol=0, atol=0)


@BACKENDS
@pytest.mark.parametrize("workload", ["hot", "negative-logits"])
def test_a_replay_follows_a_seed_on_the_device(kind, workload):
    problem, inputs = inputs_of("fused_mm_sampling", workload, "cuda")
    run, seed = backend(kind, problem.name), torch.zeros((), dtype=torch.int64, device="cuda")
    graph, tokens = captured(lambda: call(problem, run, inputs | {"seed": seed}))
    for number in 5, 6:
        seed.fill_(number)
        graph.replay()
        assert torch.equal(tokens, call(problem, run, inputs | {"seed": number}))


@BACKENDS
@pytest.mark.parametrize(
    ("name", "changes"),
    [("sample_from_logits", {"seed": 77, "pos": 1}), ("paged_attention", {"seq_lens": -800})],
)
def test_a_replay_follows_new_seeds_positions_and_lengths(kind, name, changes):
    problem, inputs = inputs_of(name, LARGE[name], "cuda")
    graph, found = captured(lambda: call(problem, backend(kind, name), inputs))
    before = call(problem, backend(kind, name), inputs)
    for argument, step in changes.items():
        inputs[argument] += step
    graph.replay()
    assert not torch.equal(found, before)
    close(found, call(problem, backend("torch", name), inputs))


@BACKENDS
@pytest.mark.parametrize("workload", ["empty-ends", "b16-t23079", "b1-t32768", "kv8"])
def test_attention_takes_the_layouts_of_an_engine(kind, workload):
    problem, inputs = inputs_of("gqa_paged_decode", workload, "cuda")
    q, k, v, indptr, indices, scale = inputs.values()
    junk = indices.new_full((1 << 20,), 1 << 30)
    layouts = [
        {"kv_indices": torch.cat([indices, junk])},
        {"kv_indices": torch.cat([junk[:1001], indices, junk[:7]]), "kv_indptr": indptr + 1001},
        {"sm_scale": torch.tensor(scale, device="cuda")},
        {"sm_scale": torch.tensor(scale)},
        {"q": torch.cat([q, q], 1)[:, : q.shape[1]]},
        {"q": torch.cat([q, q], 2)[..., 1:129].copy_(q)},
        {},
    ]
    layouts += [dict(zip(["k_cache", "v_cache"], torch.stack([k, v], n).unbind(n), strict=True)) for n in range(5)]
    expected = call(problem, backend("torch", problem.name), inputs)
    for changes in layouts:
        close(call(problem, backend(kind, problem.name), inputs | changes), expected)
    torch.cuda.reset_peak_memory_stats()
    call(problem, backend(kind, problem.name), inputs | layouts[-4])
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < max(k.nbytes, 16 << 20)


@pytest.mark.parametrize(("width", "serving"), [(64, "cuda"), (80, "cuda"), (96, "cuda"), (72, "triton")])
def test_attention_takes_other_head_sizes(width, serving, recwarn):
    problem, inputs = inputs_of("gqa_paged_decode", device="cuda")
    narrow = inputs | {name: inputs[name][..., :width] for name in ("q", "k_cache", "v_cache")}
    assert kernels.gqa_paged_decode.backend_for(**narrow) == serving
    close(call(problem, kernels.gqa_paged_decode, narrow), call(problem, backend("torch", problem.name), narrow))
    assert any("slower triton" in str(warning.message) for warning in recwarn) == (serving == "triton")


@BACKENDS
@pytest.mark.parametrize("workload", ["float8-with-everything", "d256-float8-drafts"])
def test_attention_takes_a_float8_query(kind, workload):
    _, inputs = inputs_of("paged_attention", workload, "cuda")
    run, q = backend(kind, "paged_attention"), inputs["q"].to(torch.float8_e4m3fn)
    close(run(**inputs | {"q": q}), run(**inputs | {"q": q.bfloat16()}))


@BACKENDS
@pytest.mark.parametrize(("name", "argument"), [("sample_from_logits", "slots"), ("rejection_sampling", "idx_mapping")])
def test_slots_may_be_int64(kind, name, argument):
    problem, inputs = inputs_of(name, "slots" if argument == "slots" else "ragged", "cuda")
    narrow, wide = (call(problem, backend(kind, name), inputs | {argument: inputs[argument].to(t)}) for t in INTEGERS)
    assert torch.equal(narrow, wide) if argument == "slots" else torch.equal(narrow[1], wide[1])


@BACKENDS
def test_settings_may_lie_in_pinned_memory(kind):
    problem, inputs = inputs_of("sample_from_logits", "slots", "cuda")
    run, names = backend(kind, problem.name), ("temperature", "min_p", "top_k", "top_p", "seed")
    pinned = {name: inputs[name].cpu().pin_memory() for name in names}
    assert torch.equal(call(problem, run, inputs | pinned), call(problem, run, inputs))
    with pytest.raises(ValueError, match="top_k must be"):
        call(problem, run, inputs | pinned | {"top_k": inputs["top_k"].cpu()})


def green_contexts(multiprocessors, count):
    from cuda.bindings import driver

    _, whole = driver.cuDeviceGetDevResource(0, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    _, groups, *_ = driver.cuDevSmResourceSplitByCount(count, whole, 0, multiprocessors)
    descriptions = [driver.cuDevResourceGenerateDesc([group], 1)[1] for group in groups]
    flags = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    return [driver.cuGreenCtxCreate(description, 0, flags)[1] for description in descriptions]


def stream_on_few_multiprocessors(count):
    from cuda.bindings import driver

    (context,) = green_contexts(count, 1)
    status, stream = driver.cuGreenCtxStreamCreate(context, driver.CUstream_flags.CU_STREAM_NON_BLOCKING, 0)
    assert not status
    return torch.cuda.ExternalStream(int(stream))


@pytest.mark.parametrize("name", LARGE)
def test_eight_multiprocessors_are_enough(name):
    answer = repeatable(name, getattr(kernels, name))
    expected = answer()
    torch.cuda.synchronize()
    stream, graph = stream_on_few_multiprocessors(8), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        found = [answer()]
    with torch.cuda.stream(stream):
        graph.replay()
        found += [answer() for _ in range(4)]
    torch.cuda.synchronize()
    close(found, [expected] * 5)


def test_two_green_contexts_share_no_scratch():
    from cuda.bindings import driver

    answer = repeatable("paged_attention", kernels.paged_attention)
    expected, contexts = answer(), [driver.cuCtxFromGreenCtx(green)[1] for green in green_contexts(16, 2)]
    torch.cuda.synchronize()

    def work(context):
        driver.cuCtxPushCurrent(context)
        found = torch.stack([answer() for _ in range(200)]).cpu()
        driver.cuCtxPopCurrent()
        return found

    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(work, contexts):
            close(found, expected.cpu().expand_as(found))


def test_scratch_ends_with_its_graph():
    answer = repeatable("paged_attention", kernels.paged_attention)
    expected, before = answer(), len(scratch._buffers)
    graphs = [captured(answer) for _ in range(6)]
    assert len(scratch._buffers) > before
    survivor, output = graphs.pop(2)
    graphs.clear()
    time.sleep(0.2)  # the driver reports from a thread of its own
    for _ in range(3):
        answer()
    assert len(scratch._buffers) <= before + 1
    survivor.replay()
    assert torch.equal(output, expected)


def test_a_second_process_compiles_nothing():
    program = (
        "import sys, torch; from arena.kernels import top_p_sampling\n"
        "from arena.kernels.runtime import compiler\n"
        "if sys.argv[1:]: compiler._compile = None\n"
        "top_p_sampling(torch.ones(2, 9).cuda() / 9, torch.ones(2).cuda()); assert 'triton.compiler' not in sys.modules"
    )
    for words in [], ["again"]:
        subprocess.run([sys.executable, "-c", program, *words], check=True)


def test_the_launcher_passes_every_type_and_refuses_what_does_not_fit(tmp_path):
    parameters = "double* out, bool a, int b, unsigned c, long long d, float e, double f, const int* g"
    body = "double all[] = {1. * a, 1. * b, 1. * c, 1. * d, e, f, 1. * !g}; out[threadIdx.y] = all[threadIdx.y];"
    (tmp_path / "k.cu").write_text(f'#include <cuda_bf16.h>\nextern "C" __global__ void k({parameters}) {{ {body} }}')
    declared = "float64* out, bool a, int32 b, uint32 c, int64 d, float32 e, float64 f, int32*? g"
    kernel, out = Kernel(tmp_path / "k.cu", "k", declared), torch.zeros(7, dtype=torch.float64, device="cuda")
    good = {"out": out, "a": True, "b": -2, "c": 3 << 30, "d": -1 << 40, "e": 5, "f": 0.1, "g": None}
    kernel.launch(1, (1, 7), **good)
    assert out.tolist() == [1, -2, 3 << 30, -1 << 40, 5, 0.1, 1]
    for name, value in ("b", 1 << 31), ("c", -1), ("b", 1.0), ("e", out[0]), ("g", out), ("g", out.int().cpu()):
        with pytest.raises((TypeError, ValueError), match=f" {name} must be"):
            kernel.launch(1, (1, 7), **good | {name: value})
    with pytest.raises(NotImplementedError, match="shared memory"):
        kernel.launch(1, (1, 7), shared_bytes=1 << 20, **good)


@pytest.mark.parametrize("language", ["triton", "cuda"])
def test_a_starter_passes(workspace, cli, language):
    assert cli(f"new mine --problem gqa_paged_decode --language {language}").code == 0
    (result,) = arena.check("gqa_paged_decode", solutions=["mine"], workloads=[ONE_OF_EACH["gqa_paged_decode"]])
    assert result.status == "passed", result.reason
