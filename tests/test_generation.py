"""arena.use_sampler, in a real model."""

import pytest
import torch

import arena
from arena import kernels

transformers = pytest.importorskip("transformers")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def generate():
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    except OSError:
        pytest.skip(f"needs {MODEL}")
    arena.use_sampler(model)
    prompts = tokenizer(["Once upon a time, a"] * 2, return_tensors="pt")

    def new_tokens(seed=0, **settings):
        torch.manual_seed(seed)
        settings = {"do_sample": True, "max_new_tokens": 4} | settings
        return model.generate(**prompts, **settings)[:, prompts.input_ids.shape[1] :].tolist()

    return new_tokens


def test_generate_samples_through_the_kernel(generate, monkeypatch):
    calls, sample = [], kernels.sample_from_logits

    def watched(*inputs):
        calls.append(([float(setting[0]) for setting in inputs[1:5]], sample(*inputs)))
        return calls[-1][1]

    monkeypatch.setattr(kernels, "sample_from_logits", watched)
    tokens = generate(temperature=1.5, min_p=0.001, top_k=200, top_p=0.99)
    assert tokens == torch.stack([drawn for _, drawn in calls], 1).tolist()
    assert calls[0][0] == pytest.approx([1.5, 0.001, 200, 0.99])
    assert tokens[0] != tokens[1]


def test_seeds_filters_and_penalties_are_honoured(generate):
    assert generate(1, temperature=2.0) == generate(1, temperature=2.0) != generate(2, temperature=2.0)
    greedy = generate(do_sample=False)
    assert generate(top_k=1) == generate(top_p=1e-6) == generate(min_p=1.0) == greedy
    assert generate(top_k=1, suppress_tokens=greedy[0][:1])[0][0] != greedy[0][0]


@pytest.mark.parametrize("setting", [{"num_beams": 2}, {"typical_p": 0.5}, {"epsilon_cutoff": 1e-3}])
def test_a_setting_that_it_cannot_honour_is_refused_by_name(generate, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        generate(**setting)
