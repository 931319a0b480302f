"""The cases that call a model more than once, or differentiate it."""

import torch

from kledger_agent.harness.checks.cases import Call, TrialEnded
from kledger_agent.harness.checks.gradients import Step, upstream_for
from kledger_agent.harness.checks.parameters import Trained, label_of, parameters_of
from kledger_agent.harness.tensors import (
    checksum,
    is_castable,
    keyed_leaves,
    map_tensors,
    tensors_in,
)
from kledger_agent.protocol.messages import GRADIENT

_TRAINING_CALLS = 3


def after_refilling(call: Call) -> object:
    """Call on other values, and again once the same tensors hold the right ones."""
    call.run(*(held := call.other_inputs()))
    pairs = zip(tensors_in(call.inputs), tensors_in(held), strict=True)
    refilled = {id(right): tensor.copy_(right) for right, tensor in pairs}
    return call.run(*map_tensors(call.inputs, lambda tensor: refilled[id(tensor)]))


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
            call.run(*call.other_inputs())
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
    call.run(*call.other_inputs())
    for number, (tensor, earlier) in enumerate(zip(outputs, before, strict=True), 1):
        if checksum(tensor.clone()) != earlier:
            raise TrialEnded("wrong", f"output {number} of the first call was overwritten")


def after_second_forward(call: Call) -> object:
    """Call on other values between the two passes, as a network that uses a layer twice does."""
    graph = (step := _step_of(call)).forward(*call.inputs)
    step.forward(*call.other_inputs())
    return step.backward(graph)


def of_a_loss(call: Call) -> object:
    """A plain call, which is skipped unless the reference gives a scalar to differentiate."""
    graph = (step := _step_of(call)).forward(*call.inputs)
    if call.is_reference and not any(y.requires_grad and y.numel() == 1 for y in graph.outputs):
        raise TrialEnded("skipped", "the reference returns no loss")
    return step.backward(graph)


def _step_of(call: Call) -> Step:
    assert isinstance(call.run, Step)
    return call.run


def gradients(call: Call) -> object:
    """The gradients of a model whose forward pass is measured, if it has any."""
    floats = (n for n, tensor in enumerate(tensors_in(call.inputs)) if is_castable(tensor))
    parameters = [
        Trained(label_of(name) if name in call.trained else None, tensor)
        for name, tensor in sorted(parameters_of(call.model).items())
    ]
    step = Step(call.run, {n: f"input {n + 1}" for n in floats}, parameters, upstream_for(0))
    graph = step.forward(*call.inputs)
    if not any(output.grad_fn for output in graph.outputs):
        whose = "reference" if call.is_reference else "candidate"
        raise TrialEnded("skipped", f"the {whose}'s output has no grad_fn")
    found = step.gradients(graph).items()
    result = {GRADIENT + name: gradient for name, gradient in found if gradient is not None}
    # A forward-only kernel beside a layer of torch's has a grad_fn, but claims no backward pass.
    if not call.is_reference and [key for key, _ in keyed_leaves(result)] != call.expected_keys:
        raise TrialEnded("skipped", "the candidate has no gradient for some input or parameter")
    if not result:
        raise TrialEnded("skipped", "the reference has no gradient")
    return result
