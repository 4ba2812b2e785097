"""`arena.testing`, as a user's own test would call it."""

import pytest
import torch

from arena.testing import assert_matches, assert_samples


def norm(x, weight, *, eps=1e-6):
    return (x.float() * (x.float().square().mean(-1, True) + eps).rsqrt() * weight).to(x.dtype)


def stale(x, weight, eps, calls=[]):  # noqa: B006
    calls.append(1)
    return norm(x, weight) * (len(calls) < 2)


def unwritten_row(x, weight, eps):
    y = torch.empty_like(x)
    y[:-1] = norm(x, weight)[:-1]
    return y


@pytest.fixture
def inputs(device):
    rng = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=rng).bfloat16().to(device) for shape in ((8, 256), (256,))]


def test_other_roundings_pass_and_the_inputs_stay(inputs):
    before = inputs[0].clone()
    assert_matches(lambda x, w, eps: torch.nn.functional.rms_norm(x, [256], w, eps), norm, *inputs, eps=1e-5)
    assert_matches(lambda x: x.add_(x), lambda x: x.mul_(2), inputs[0][:, ::2])
    assert_matches(lambda pair: pair[0].max(1), lambda pair: tuple(pair[0].max(1)), inputs)
    assert torch.equal(before, inputs[0])


@pytest.mark.parametrize(
    ("candidate", "message"),
    [
        (lambda x, w, eps: norm(x, w) * 1.012, "as a whole is scaled by"),
        (lambda x, w, eps: norm(x, w.flip(0)), r"output\[0, 0\] is .*, expected"),
        (lambda x, w, eps: norm(x, w).float(), "has dtype torch.float32"),
        (lambda x, w, eps: x.copy_(norm(x, w)), "it changed its input x"),
        (lambda x, w, eps: None, "it returned nothing"),
        (stale, "in call 2"),
        (unwritten_row, r"output\[7, "),
    ],
)
def test_a_failure_has_the_judges_message(inputs, candidate, message):
    with pytest.raises(AssertionError, match=message):
        assert_matches(candidate, norm, *inputs, eps=1e-6)


def test_a_missing_update_in_place_fails(inputs):
    with pytest.raises(AssertionError, match=r"x\[0, 0\] is"):
        assert_matches(lambda x: None, lambda x: x.mul_(2) is None or None, inputs[0])


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (lambda p: p.multinomial(1)[:, 0], None),
        (lambda p: p.multinomial(5, replacement=True), None),
        (lambda p: (p**1.3).multinomial(1), "expected"),
        (lambda p: (p + 0.01).multinomial(1), "probability 0"),
        (lambda p: p[:1].multinomial(1).expand(4, 1), "row|independent"),
        (lambda p: p.mul_(2).multinomial(1), "changed its input"),
        (lambda p: p.multinomial(1)[:2], "a row for each"),
    ],
)
def test_a_sampler_is_held_to_each_rows_law(device, sampler, message):
    torch.manual_seed(0)
    probabilities = torch.tensor([0.5, 0.25, 0.15, 0.1, 0], device=device).repeat(4, 1)
    if message is None:
        assert assert_samples(sampler, probabilities, probabilities) is None
    else:
        with pytest.raises(AssertionError, match=message):
            assert_samples(sampler, probabilities, probabilities)
