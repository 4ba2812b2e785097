"""arena.use_sampler, in a real model."""

import copy
import pickle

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
    tokens = generate(temperature=1.5, min_p=0.001, top_k=200)
    assert tokens == torch.stack([drawn for _, drawn in calls], 1).tolist()
    assert calls[0][0] == pytest.approx([1.5, 0.001, 200, 1])
    assert tokens[0] != tokens[1]


def test_seeds_filters_and_penalties_are_honoured(generate):
    assert generate(1, temperature=2.0) == generate(1, temperature=2.0) != generate(2, temperature=2.0)
    greedy = generate(do_sample=False)
    assert generate(top_k=1) == generate(top_p=1e-6) == generate(min_p=1.0) == greedy
    assert generate(top_k=1, suppress_tokens=greedy[0][:1])[0][0] != greedy[0][0]


@pytest.fixture
def tiny():
    config = transformers.GPT2Config(vocab_size=6, n_embd=8, n_layer=1, n_head=1, bos_token_id=None, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config).eval()


def draws_of(model, probs, rows=4000, **settings):
    def fixed(ids, scores):
        return torch.tensor(probs, device=ids.device).log().repeat(len(ids), 1)

    torch.manual_seed(0)
    prompts = torch.zeros(rows, 1, dtype=torch.int64, device=model.device)
    return model.generate(prompts, do_sample=True, max_new_tokens=1, logits_processor=[fixed], **settings)[:, -1]


@pytest.mark.parametrize(
    "settings",
    [
        {"top_k": 2},
        {"top_k": 2, "top_p": 0.6},
        {"top_k": 0, "top_p": 0.8, "temperature": 1.7},
        {"min_p": 0.4, "top_p": 0.7},
        {"min_p": 0.6, "top_p": 0.95},
        {"min_p": 0.1, "top_p": 0.45, "temperature": 0.8},
    ],
)
def test_the_law_is_stocks(tiny, settings, device):
    probs = [0.2, 0.06, 0.4, 0.2, 0.14, 0.0]
    stock = draws_of(tiny.to(device), probs, **settings).bincount(minlength=6)
    ours = draws_of(arena.use_sampler(tiny), probs, **settings).bincount(minlength=6)
    for counts in ours, stock:  # which of two equal tokens a nucleus keeps depends on stock's unstable sort
        counts[[0, 3]] = counts[[0, 3]].sort().values
    assert ((ours > 0) == (stock > 0)).all()
    assert (ours - stock).abs().max() < 200


@pytest.mark.parametrize(
    "setting", [{"num_beams": 2}, {"typical_p": 0.5}, {"epsilon_cutoff": 1e-3}, {"output_scores": True}]
)
def test_other_settings_keep_the_stock_sampler(tiny, setting):
    probs = [0.2, 0.06, 0.4, 0.2, 0.1, 0.04]
    assert torch.equal(draws_of(tiny, probs, 50, **setting), draws_of(arena.use_sampler(tiny), probs, 50, **setting))


def test_no_config_changes_and_the_model_can_be_copied(tiny):
    arena.use_sampler(tiny).generation_config.do_sample = True
    given, before = copy.deepcopy(tiny.generation_config), tiny.generation_config.to_dict()
    tiny.generate(torch.tensor([[1]]), given, max_new_tokens=2)
    tiny._get_logits_processor(tiny.generation_config)  # as continuous batching does
    assert tiny.generation_config.to_dict() == given.to_dict() == before
    for twin in copy.deepcopy(tiny), pickle.loads(pickle.dumps(tiny)):
        assert twin.generate.__self__ is twin
        assert torch.equal(draws_of(twin, [1 / 6] * 6, 50), draws_of(tiny, [1 / 6] * 6, 50))


def test_logits_of_nan_raise(tiny):
    with pytest.raises(RuntimeError, match="NaN"):
        draws_of(arena.use_sampler(tiny), [0.5, torch.nan, 0.5, 0, 0, 0])
