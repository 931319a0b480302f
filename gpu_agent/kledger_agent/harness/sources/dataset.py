"""The inputs and outputs of a dataset's workload, which the parent describes in full."""

import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch

from kledger_agent.harness.failures import Failure
from kledger_agent.harness.tensors import FLOATS, describe, dtype_named
from kledger_agent.protocol.messages import Point

_Generator = Callable[[list[int]], torch.Tensor]

_INTEGERS = {"bool": (0, 2), "uint8": (0, 256), "int8": (-128, 128)}
_OTHER_INTEGERS = (-1024, 1024)
_FP8_BOUND = 2


def _angles(shape: list[int]) -> torch.Tensor:
    return torch.randn(shape).clamp_(-math.pi, math.pi)


# Each gives fp32. Bounds that are stated, unlike those of `randn`, are kept in every trial.
_GENERATORS: dict[str, _Generator] = {
    "ones": torch.ones,
    "zeros": torch.zeros,
    "binary": lambda shape: torch.randint(0, 2, shape),
    "cosine": lambda shape: _angles(shape).cos_(),
    "sine": lambda shape: _angles(shape).sin_(),
    "positive": lambda shape: torch.randn(shape).abs_().add_(0.1),
    "decay": lambda shape: torch.empty(shape).uniform_(-1, -0.001),
    "decay_log": lambda shape: torch.empty(shape).uniform_(-5, -1),
    "decay_gate": lambda shape: torch.empty(shape).uniform_(-5, 0),
    "decay_sum": lambda shape: torch.empty(shape).uniform_(-0.1, 0).cumsum_(-1),
    "softmax": lambda shape: torch.randn(shape).softmax(-1),
}


class Dataset:
    """Makes the inputs of a definition. `files` has the path of each input file, by digest."""

    def __init__(
        self, module: ModuleType, stated: Point, files: Mapping[str, str], where: torch.device
    ) -> None:
        self._module, self._files, self._where = module, files, where
        self._maker = stated.get("custom_inputs_entrypoint")
        self.parameters = [argument["name"] for argument in stated["inputs"]]

    def generate(self, point: Point) -> list[Any]:
        """The inputs at a workload, from the generators as they stand."""
        made: Mapping[str, Any] = {}
        if any(one["generator"] == "custom" for one in point["inputs"]):
            scalars = {one["name"]: _scalar(one) for one in point["inputs"] if "value" in one}
            made = self._custom(point["sizes"] | scalars)
        return [self._input(one, made) for one in point["inputs"]]

    def destinations(self, point: Point) -> list[torch.Tensor]:
        """Zeroed outputs, for a solution that fills them."""
        return [
            torch.zeros(one["shape"] or (), dtype=dtype_named(one["dtype"]), device=self._where)
            for one in point["outputs"]
        ]

    def outputs(self, result: Any, point: Point) -> object:
        """A result in the definition's order, with tensors for numbers, as datasets read it."""
        stated = point["outputs"]
        if type(result) is dict and all(one["name"] in result for one in stated):
            result = [result[one["name"]] for one in stated]
        values = result if type(result) in (list, tuple) else [result]
        if len(values) != len(stated):
            return result
        return [
            torch.tensor(value, dtype=dtype_named(one["dtype"]), device=self._where)
            if type(value) in (bool, int, float)
            else value
            for value, one in zip(values, stated, strict=True)
        ]

    def _custom(self, numbers: Point) -> Mapping[str, Any]:
        maker = getattr(self._module, self._maker or "", None)
        if not callable(maker):
            raise Failure("form", f"has no function {self._maker} to make its inputs.")
        made = maker(numbers, self._where)
        return made if isinstance(made, Mapping) else {}

    def _input(self, one: Point, made: Mapping[str, Any]) -> object:
        if one["generator"] == "scalar":
            return _scalar(one)
        if one["generator"] == "safetensors":
            return self._stored(one)
        if one["generator"] == "custom":
            if one["name"] not in made:
                raise Failure("form", f"has a {self._maker} that returns no {one['name']}.")
            return made[one["name"]]
        drawn = _drawn(
            one["generator"], one["shape"] or [], one["dtype"], dtype_named(one["dtype"])
        )
        return drawn.item() if one["shape"] is None else drawn

    def _stored(self, one: Point) -> torch.Tensor:
        from safetensors import SafetensorError, safe_open

        name, _, key = one["artifact"]["uri"].partition("#")
        try:
            with safe_open(self._files[one["artifact"]["digest"]], "pt") as file:
                tensor: torch.Tensor = file.get_tensor(key)
        except SafetensorError as error:
            raise Failure("unsupported", f"cannot read {key} from {name}: {error}.") from None
        found = describe(tensor)
        if (found.shape, found.dtype) != (one["shape"], one["dtype"]):
            message = f"takes {one['name']} as {one['dtype']} {one['shape']}, but {name} holds"
            raise Failure("unsupported", f"{message} {found.dtype} {found.shape}.")
        # A call may write to it.
        return tensor.to(self._where, copy=True)


def _scalar(one: Point) -> object:
    value = one["value"]
    if one["dtype"] == "bool":
        return bool(value)
    return int(value) if "int" in one["dtype"] and value % 1 == 0 else float(value)


def _drawn(generator: str, shape: list[int], name: str, dtype: torch.dtype) -> torch.Tensor:
    if generator == "causal_mask":
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu_(1)
    if generator == "fan_in":
        return torch.randn(shape, dtype=dtype).div_(math.sqrt(shape[-1]))
    if generator in _GENERATORS:
        return _GENERATORS[generator](shape).to(dtype)
    if generator != "random" or name.startswith("float4"):
        raise Failure(
            "unsupported", f"needs {generator} inputs of {name}, which are not generated here."
        )
    if name in FLOATS:
        return torch.randn(shape, dtype=dtype)
    if dtype.is_floating_point:
        return torch.randn(shape).clamp_(-_FP8_BOUND, _FP8_BOUND).to(dtype)
    return torch.randint(*_INTEGERS.get(name, _OTHER_INTEGERS), shape, dtype=dtype)
