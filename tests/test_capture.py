"""From a model's calls to a problem, and from its best solution back into the model."""

import copy
import pickle

import pytest
import torch
import transformers
import yaml
from torch import nn

import arena

COUNTING = """
def run(*inputs, plain=run):
    torch.served = getattr(torch, "served", 0) + 1
    return plain(*inputs)
"""


class Rotate(nn.Module):
    def forward(self, q, angles, scale=0.5, mask=None):
        cos, sin = angles
        return {"q": (q * cos + q.flip(-1) * sin) * scale, "flat": q.reshape(-1, q.shape[-1]) + 1, "mask": mask}


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.fixture
def enter(workspace, cli):
    """Ranks the problem's starter, which then counts its calls."""

    def run(problem):
        assert cli(f"new mine_{problem} --problem {problem}").code == 0
        file = workspace / f"solutions/mine_{problem}/run.py"
        file.write_text(file.read_text() + COUNTING)
        done = cli(f"run --problem {problem} --device cpu --extra")
        assert done.code == 0, done.out

    return run


def served(work):
    torch.served = 0
    with torch.no_grad():
        work()
    return torch.served


def test_a_transformers_model_generates_the_same_tokens_with_its_solutions(workspace, cli, enter):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, **sizes)).eval()
    layer = model.model.layers[0]

    def tokens(own=model, length=7):
        return own.generate(
            torch.arange(3, 3 + length)[None], do_sample=False, min_new_tokens=5, max_new_tokens=5
        ).tolist()

    with (
        arena.capture(model, type(layer.input_layernorm), problem="norm"),
        arena.capture(model, "*.mlp", problem="mlp"),
    ):
        before = tokens()
    definition = yaml.safe_load((workspace / "definitions/norm.yaml").read_text())
    assert definition["inputs"] == {"hidden_states": "float32[1, length, 32]", "weight": "constant float32[32]"}
    assert list(definition["timed"]) == ["length1", "length7"]
    assert cli("validate --problem mlp --quick --device cpu").code == 0
    state = copy.deepcopy(model.state_dict())
    enter("norm"), enter("mlp")

    with arena.apply(model, "norm") as norms, arena.apply(model, "mlp"):
        assert (len(norms.modules), tokens()) == (5, before)
        assert [served(lambda n=n: tokens(length=n)) for n in (7, 4, 8)] == [35, 35, 28]  # 8 was never judged
        for twin in pickle.loads(pickle.dumps(model)), copy.deepcopy(model):
            assert (served(lambda twin=twin: tokens(twin)), tokens(twin)) == (35, before)
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
        torch.served = 0
        model(torch.arange(5)[None]).logits.sum().backward()
        assert (torch.served, layer.mlp.up_proj.weight.grad is None) == (0, False)
        x, compiled = torch.randn(1, 3, 32), torch.compile(layer.mlp, backend="eager", fullgraph=True)
        assert served(lambda: torch.testing.assert_close(compiled(x), type(layer.mlp).forward(layer.mlp, x))) == 1
    assert served(tokens) == 0


def test_nested_arguments_and_strides_are_kept(workspace, enter):
    model = nn.Sequential(Rotate())

    def call(length, **options):
        torch.manual_seed(length)
        return model[0](torch.randn(2, length, 3, 8).transpose(1, 2), tuple(torch.randn(2, length, 8)), **options)

    with arena.capture(model, Rotate, problem="rotate"):
        expected = [call(4), call(6)]
    enter("rotate")
    arena.apply(model, "rotate")
    assert served(lambda: torch.testing.assert_close([call(4), call(6)], expected)) == 2
    assert served(lambda: (call(5), call(4, scale=2.0), call(4, mask=torch.ones(1)))) == 0

    def ignores_strides(q, cos, sin):
        q = q.as_strided(q.shape, q.contiguous().stride())
        return (q * cos + q.flip(-1) * sin) * 0.5, q.reshape(-1, 8) + 1

    results = arena.check("rotate", solutions=[ignores_strides], workloads=["recorded-000"])
    assert [result.status for result in results] == ["incorrect"]


class Shifted(nn.Module):
    def forward(self, x, y):
        return x[1:] + y


class Joined(nn.Module):
    def forward(self, x, y):
        return torch.cat([x, y])


@pytest.mark.parametrize(("module", "output", "is_drawn"), [(Shifted(), "y_0", False), (Joined(), "size + y_0", True)])
def test_sizes_are_drawn_only_where_the_axes_are_independent(workspace, module, output, is_drawn):
    with arena.capture(module, "", problem="p"):
        for size in 3, 6:
            module(torch.randn(size + 1), torch.randn(size))
    definition = yaml.safe_load((workspace / "definitions/p.yaml").read_text())
    assert (definition["outputs"]["output"], "drawn" in definition) == (f"float32[{output}]", is_drawn)


def test_a_module_with_other_settings_keeps_its_own_forward(workspace, enter):
    model = nn.Sequential(nn.LayerNorm(8), nn.LayerNorm(8), nn.LayerNorm(8, eps=1e-7)).eval()
    with arena.capture(model, nn.LayerNorm, problem="norm"):
        model(torch.randn(4, 8))
    enter("norm")
    assert arena.apply(model, "norm").modules == ["0", "1"]
    assert [served(lambda x=x: model(x)) for x in (torch.randn(4, 8), torch.randn(8, 4).T, torch.randn(8))] == [2, 1, 0]
    with pytest.raises(arena.UsageError, match="no LayerNorm that computes"):
        arena.apply(nn.LayerNorm(9), "norm")


@pytest.mark.parametrize(
    ("module", "argument", "cause"),
    [
        (Branching(), torch.ones(3), "depends on the values"),
        (nn.Dropout(), torch.ones(99), "at random"),
        (nn.BatchNorm1d(3), torch.randn(4, 3), "changes its running_mean"),
        (nn.Identity(), object(), "its input is a object"),
    ],
)
def test_what_cannot_be_captured_names_the_cause(workspace, module, argument, cause):
    with pytest.raises(arena.UsageError, match=cause), arena.capture(module, type(module), problem="p"):
        module(argument)
    assert "p" not in arena.problems() and not module._forward_hooks


def test_a_recording_keeps_strides_and_alignment(workspace):
    arena.record("toy", lambda x: x)(torch.randn(3, 17)[:, 1::2])

    def run(x):
        assert (x.stride(), x.data_ptr() % 16) == ((17, 2), 4)
        return x.softmax(1)

    (result,) = arena.check("toy", solutions=[run], workloads=["recorded-000"], device="cpu")
    assert result.status == "passed", result.reason


def test_profile_lists_a_scripts_modules(tmp_path, cli):
    script = "import sys, torch\nnet = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.ReLU())\n"
    (tmp_path / "s.py").write_text(script + "for _ in range(int(sys.argv[2])):\n    net(torch.ones(4))\n")
    modules = cli("profile --json", tmp_path / "s.py", "--", "--steps", 3).json["modules"]
    assert {own["module"].rpartition(".")[2]: own["calls"] for own in modules} == {
        "Sequential": 3,
        "Linear": 3,
        "ReLU": 6,
    }
    done = cli("profile", tmp_path / "s.py")
    assert (done.code, "IndexError" in done.err) == (1, True)
