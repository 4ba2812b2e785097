"""What `arena.vllm.Worker` takes over, and what it leaves to stock. None of this needs vLLM."""

import subprocess
import sys
from types import SimpleNamespace

import numpy
import pytest
import torch

import arena.vllm
from arena.vllm import choices


class Stock(SimpleNamespace):
    pass


class Other(Stock):
    pass


def sampler(kind=Stock, **changes):
    return kind(**{"use_fp64_gumbel": False, "return_sampling_mask": False, "trace_replay_state": None} | changes)


def verifier(**changes):
    return Stock(
        **{"watermark_key": None, "fly_window_size": 0, "num_speculative_steps": 3, "sampler": sampler()} | changes
    )


def layer(kind=Stock, **changes):
    one = torch.ones(())
    impl = {"attn_type": "decoder", "alibi_slopes": None, "dcp_world_size": 1, "batch_invariant_enabled": False}
    impl |= {"head_size": 128, "kv_cache_dtype": "auto"}
    own = {"dtype": torch.bfloat16, "head_size_v": changes.get("head_size", 128), "_q_scale": one, "_k_scale": one}
    return SimpleNamespace(impl=kind(**impl | changes), **own | {"_v_scale": one} | changes)


def test_importing_the_package_leaves_vllm_alone():
    program = "import sys, arena, arena.vllm; assert 'vllm' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("version", ["0.35.2", "0.37.0", "0.3.6", "1.36.0", "dev"])
def test_an_untested_version_is_refused(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__=version))
    with pytest.raises(RuntimeError, match=f"tested with vLLM 0.36, and this is {version}"):
        _ = arena.vllm.Worker
    choices.require_tested("0.36.1+cu130")


def test_the_parts_can_be_named(monkeypatch):
    assert choices.wanted_parts() == {"sampler", "verifier", "attention"}
    monkeypatch.setenv(choices.VARIABLE, "Sampler, verifier")
    assert choices.wanted_parts() == {"sampler", "verifier"}
    monkeypatch.setenv(choices.VARIABLE, "sampling")
    with pytest.raises(ValueError, match="'sampling'"):
        choices.wanted_parts()


def test_other_gpus_and_tensor_parallelism_fall_back():
    assert not choices.why_not_here((9, 0), 1)
    assert all(choices.why_not_here(*where) for where in [((8, 0), 1), (None, 1), ((9, 0), 2)])


def test_a_sampler_that_ours_cannot_match_stays():
    assert not choices.why_not_sampler(sampler(), Stock)
    for other in None, sampler(Other), sampler(use_fp64_gumbel=True), sampler(return_sampling_mask=True):
        assert choices.why_not_sampler(other, Stock)
    modes = "raw_logits", "raw_logprobs", "processed_logits", "processed_logprobs"
    assert [choices.samples(True, mode) for mode in modes] == [True, True, False, False]
    assert all(choices.samples(False, mode) for mode in modes)


def test_a_verifier_that_ours_cannot_match_stays():
    assert not choices.why_not_verifier(verifier(), Stock, SimpleNamespace(row_mapping=None))
    assert choices.why_not_verifier(verifier(), Stock, SimpleNamespace(row_mapping=[0]))
    others = [None, verifier(watermark_key=0), verifier(fly_window_size=4), verifier(num_speculative_steps=32)]
    others += [verifier(sampler=sampler(use_fp64_gumbel=True)), verifier(sampler=sampler(trace_replay_state=1))]
    assert all(choices.why_not_verifier(other, Stock, None) for other in others)


def test_a_seeded_draw_keeps_the_stock_verifier():
    temperatures = numpy.array([0.0, 0.7])
    assert choices.verifies(temperatures, numpy.array([True, False]))
    assert not choices.verifies(temperatures, numpy.array([False, True]))


@pytest.mark.parametrize(
    ("changes", "served"),
    [
        *(({"head_size": width}, width not in (72, 512)) for width in (32, 72, 80, 256, 512)),
        *(({"kv_cache_dtype": kind}, "e5m2" not in kind) for kind in ("fp8", "fp8_e5m2", "bfloat16")),
        ({"dtype": torch.float16}, True),
        ({"dtype": torch.float32}, False),
        ({"dtype": torch.float16, "kv_cache_dtype": "bfloat16"}, False),
        ({"kind": Other}, False),
        ({"attn_type": "encoder_only"}, False),
        ({"alibi_slopes": torch.ones(8)}, False),
        ({"dcp_world_size": 2}, False),
        ({"batch_invariant_enabled": True}, False),
        ({"head_size_v": 64}, False),
        ({"_k_scale": torch.ones(8)}, False),
    ],
)
def test_which_layers_are_served(changes, served):
    assert (not choices.why_not_layer(layer(**changes), Stock)) == served


def test_only_plain_decoding_is_served():
    plain = {"causal": True, "mm_prefix_query_range_tensor": None, "rswa_prefix_lens": None, "max_query_len": 4}
    assert choices.attends(SimpleNamespace(**plain), decode_queries=4)
    for changes in (
        *({"causal": causal} for causal in (False, torch.ones(1))),
        *({name: torch.ones(1)} for name in ("mm_prefix_query_range_tensor", "rswa_prefix_lens")),
        {"max_query_len": 5},
    ):
        assert not choices.attends(SimpleNamespace(**plain | changes), decode_queries=4)
    assert not choices.attends(SimpleNamespace(**plain | {"max_query_len": 9}), decode_queries=16)


def test_one_line_says_what_was_replaced_and_why_not():
    line = choices.summary({"sampler": "", "verifier": "there is none", "attention": ""})
    assert line == "Kernel arena replaced: sampler, attention. Left to stock: verifier (there is none)."
