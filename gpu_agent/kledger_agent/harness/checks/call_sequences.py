"""The cases that call a model more than once, or differentiate it."""

from typing import Any

import torch

from kledger_agent.harness.checks.cases import Call, TrialEnded
from kledger_agent.harness.checks.weights import weights_of
from kledger_agent.harness.tensors import (
    checksum,
    is_castable,
    keyed_leaves,
    map_tensors,
    tensors_in,
)

_TRAINING_CALLS = 3


def after_refilling(call: Call) -> object:
    """Call on other values, and again once the same tensors hold the right ones."""
    call.model(*(held := call.other_inputs()))
    pairs = zip(tensors_in(call.inputs), tensors_in(held), strict=True)
    refilled = {id(right): tensor.copy_(right) for right, tensor in pairs}
    return call.model(*map_tensors(call.inputs, lambda tensor: refilled[id(tensor)]))


def after_training(call: Call) -> object:
    """An eval call, which shows what the training calls before it have left in the buffers."""
    model = call.model
    before = list(map(checksum, model.buffers())) if call.is_reference else None
    if call.is_reference and not (before and model.training):
        raise TrialEnded("skipped", "the reference updates no buffer")
    modes = [(layer, layer.training) for layer in model.modules()]
    try:
        model.train()
        for _ in range(_TRAINING_CALLS):
            model(*call.other_inputs())
        if call.is_reference and before == list(map(checksum, model.buffers())):
            raise TrialEnded("skipped", "the reference updates no buffer")
        model.eval()
        return call.plain()
    finally:
        for layer, training in modes:
            layer.train(training)


def read_after_next_call(call: Call) -> None:
    """End as wrong if the next call changes this one's outputs."""
    outputs = [tensor for tensor in tensors_in(call.plain()) if tensor.layout == torch.strided]
    before = [checksum(tensor.clone()) for tensor in outputs]
    call.model(*call.other_inputs())
    for number, (tensor, earlier) in enumerate(zip(outputs, before, strict=True), 1):
        if checksum(tensor.clone()) != earlier:
            raise TrialEnded("wrong", f"output {number} of the first call was overwritten")


def gradients(call: Call) -> object:
    """The gradient of each input, and those of the parameters as one vector.

    Apart, a parameter whose gradient is zero but for rounding would have no scale to be judged by.
    """
    inputs = map_tensors(call.inputs, _as_leaf)
    named = enumerate(tensors_in(inputs), 1)
    leaves = {f"gradient of input {n}": tensor for n, tensor in named if tensor.requires_grad}
    weights = weights_of(call.model)
    wanted = [*leaves.values(), *(weights[name] for name in call.trained)]
    with torch.enable_grad():
        by_key = sorted(keyed_leaves(call.model(*inputs)), key=lambda pair: pair[0])
        outputs = {n: y for n, (_, y) in enumerate(by_key) if isinstance(y, torch.Tensor)}
        outputs = {n: output for n, output in outputs.items() if output.grad_fn}
        if not (outputs and wanted):
            whose = "reference" if call.is_reference else "candidate"
            raise TrialEnded("skipped", f"the {whose}'s output has no grad_fn")
        # Given the upstream gradients themselves, torch would take a second to import sympy.
        losses = [(output * _upstream(n, output)).real.sum() for n, output in outputs.items()]
        found = torch.autograd.grad(losses, wanted, allow_unused=True)
    result = {name: one for name, one in zip(leaves, found, strict=False) if one is not None}
    if rest := [one.to_dense().flatten() for one in found[len(leaves) :] if one is not None]:
        result[f"gradient of the parameters ({len(rest)}, end to end)"] = torch.cat(rest)
    # A forward-only kernel beside a layer of torch's has a grad_fn, but claims no backward pass.
    if not call.is_reference and [key for key, _ in keyed_leaves(result)] != call.expected_keys:
        raise TrialEnded("skipped", "the candidate has no gradient for some input or parameter")
    if not result:
        raise TrialEnded("skipped", "the reference has no gradient")
    return result


def _as_leaf(tensor: Any) -> Any:
    return tensor.detach().requires_grad_() if is_castable(tensor) else tensor


def _upstream(seed: int, output: torch.Tensor) -> torch.Tensor:
    """Quarters from -1 to 1.75, which every precision holds exactly. A lone one is never 0 or 1."""
    if output.numel() == 1:
        return torch.full_like(output, -0.75)
    generator = torch.Generator(output.device).manual_seed(seed)
    quarters = torch.empty(output.shape, dtype=torch.int8, device=output.device)
    return quarters.random_(-4, 8, generator=generator).to(output.dtype).div_(4)
