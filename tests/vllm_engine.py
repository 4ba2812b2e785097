"""Runs mixed requests on a small random model in a real vLLM engine: `python vllm_engine.py OPTIONS_JSON FILE`.

The file gets each request's tokens and log-probabilities, and how often each of our kernels was called.
"""

import json
import os
import sys
from collections import Counter
from pathlib import Path

import torch

VOCAB_SIZE, STEPS = 32000, 40
SMALL = {"max_model_len": 1024, "max_num_seqs": 32, "kv_cache_memory_bytes": 1 << 29, "gpu_memory_utilization": 0.03}
GRAPHS = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY", "cudagraph_capture_sizes": [1, 4, 16, 32, 128]}
FILTERS = {"temperature": 0.8, "top_k": 40, "top_p": 0.9}
EDITS = [
    {"repetition_penalty": 1.4, "frequency_penalty": 0.6, "presence_penalty": 0.3},
    {"logit_bias": {300: 14.0, 301: 13.5, 5: -100}},
    {"allowed_token_ids": list(range(500, 520))},
    {"bad_words": ["a", "b"], "logit_bias": {64: 20.0, 65: 20.0}},
]


def save_model(folder, family="Llama", layers=2):
    """With a tokenizer whose first tokens are single bytes."""
    import tokenizers
    import transformers

    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": layers, "vocab_size": VOCAB_SIZE}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 128}
    own = {"sliding_window": 48, "attn_logit_softcapping": 5.0} if family == "Gemma2" else {}
    config = getattr(transformers, f"{family}Config")(**sizes, **heads, **own, initializer_range=0.06, eos_token_id=256)
    torch.manual_seed(0)
    getattr(transformers, f"{family}ForCausalLM")(config).bfloat16().save_pretrained(folder)
    words = [
        *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()),
        "</s>",
        *map("w{}".format, range(257, VOCAB_SIZE)),
    ]
    plain = tokenizers.Tokenizer(tokenizers.models.BPE({word: number for number, word in enumerate(words)}, []))
    plain.pre_tokenizer, plain.decoder = tokenizers.pre_tokenizers.ByteLevel(False), tokenizers.decoders.ByteLevel()
    template = "{% for message in messages %}{{ message.content }}{% endfor %}"
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=plain, eos_token="</s>", chat_template=template)
    wrapped.save_pretrained(folder)


def batches():
    from vllm.sampling_params import StructuredOutputsParams

    plain = [{"temperature": 0}, {}, FILTERS, {"top_p": 0.95}, {"top_k": 3}, {"min_p": 0.05, "temperature": 1.3}]
    edited = [base | edit for edit in EDITS for base in ({"temperature": 0}, FILTERS)]
    grammar = {"structured_outputs": StructuredOutputsParams(regex="[a-f]{200}"), "ignore_eos": False}
    logprobs = [FILTERS | {"logprobs": 5}, {"logprob_token_ids": [3, 4]}, EDITS[0] | {"logprobs": 2}]
    return {
        "plain": plain,
        **{f"edit-{number}": [FILTERS | edit] for number, edit in enumerate(EDITS)},
        "mixed": [*plain, *edited, *logprobs, FILTERS | {"min_tokens": 9, "ignore_eos": False}],
        "grammar": [FILTERS | grammar],
        "greedy": [{"temperature": 0} | edit for edit in [{}, {}, *EDITS]],
        # Every engine gets the same tokens here, so their log-probabilities can be compared.
        "forced": [{"temperature": 0, "logit_bias": {700 + n: 100.0}, "logprobs": 0} for n in range(12)],
        "unseeded": [{"seed": None, "allowed_token_ids": [500, 501], "temperature": 2.0}] * 24,
    }


def main(options, file):
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, SamplingParams

    from arena import kernels
    from arena.vllm import attention

    calls, attention.TOLERATED = Counter(), float("inf")  # the tests' engines share a GPU, which spoils the trials
    for name in "sample_from_logits", "rejection_sampling", "paged_attention":
        setattr(kernels, name, counted(getattr(kernels, name), calls))
    if options.pop("sinks", False):
        made = attention.stock.FlashAttentionImpl.__init__
        sinks = torch.linspace(0, 6, 16, device="cuda").bfloat16()
        attention.stock.FlashAttentionImpl.__init__ = lambda *arguments, **named: made(*arguments, **named, sinks=sinks)
    llm, found = (
        LLM(**SMALL | {"compilation_config": GRAPHS, "kernel_config": {"enable_jit_warmup": False}} | options),
        {},
    )
    rng = torch.Generator().manual_seed(0)
    for name, settings in batches().items():
        prompts = [torch.randint(257, VOCAB_SIZE, (9 + 23 * n,), generator=rng).tolist() for n in range(len(settings))]
        usual = [{"max_tokens": STEPS, "ignore_eos": True, "seed": n} for n in range(len(settings))]
        requests = [SamplingParams(**first | own) for first, own in zip(usual, settings, strict=True)]
        outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], requests, use_tqdm=False)
        found[name] = [described(output.outputs[0]) for output in outputs]
    Path(file).write_text(json.dumps(found | {"calls": calls}))


def counted(function, calls):
    def call(*arguments, **options):
        calls[function.__name__] += 1
        return function(*arguments, **options)

    call.backend_for = function.backend_for
    return call


def described(output):
    steps = [{token: (own.logprob, own.rank) for token, own in step.items()} for step in output.logprobs or []]
    return {"tokens": list(output.token_ids), "logprobs": steps}


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2])
