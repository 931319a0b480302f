"""Indices that a reference chooses, as by `topk`, and whether others would have done as well."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Where each function takes `dim`, and its default. None chooses among all elements.
_CHOOSERS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
    **dict.fromkeys(("sort", "argsort", "median", "mode", "cummax", "cummin"), (1, -1)),
    **dict.fromkeys(("max", "min", "argmax", "argmin"), (1, None)),
}


@dataclass(frozen=True)
class Choice:
    """What an output of indices chooses among."""

    values: torch.Tensor
    """Flat, with each row of `width` alternatives together."""
    width: int
    rows: torch.Tensor
    """For each element of the output, the row that it chooses from."""

    def ties(
        self, rows: torch.Tensor, given: torch.Tensor, expected: torch.Tensor, tolerance: float
    ) -> torch.Tensor:
        """Where the given indices pick the value that the expected ones do, within a tolerance."""
        valid = (given >= 0) & (given < self.width)
        theirs, ours = (
            self.values[rows * self.width + index.long() * valid].double()
            for index in (given, expected)
        )
        return valid & theirs.isclose(ours, rtol=tolerance, atol=0, equal_nan=True)


class ChoiceRecorder(TorchFunctionMode):
    """While active, it remembers every call that returns indices."""

    def __init__(self) -> None:
        self._calls: list[tuple[torch.Tensor, int, torch.Tensor]] = []

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        indices = result[-1] if isinstance(result, tuple) and result else result
        name = getattr(func, "__name__", "")
        if not (args and torch.is_tensor(indices) and indices.dtype == torch.int64):
            return result
        if name in _CHOOSERS and (name not in ("max", "min", "median") or indices is not result):
            position, default = _CHOOSERS[name]
            dim = args[position] if len(args) > position else kwargs.get("dim", default)
            source = args[0].flatten() if dim is None else args[0]
            self._calls.append((source.clone(), dim or 0, indices))
        elif "max_pool" in name:
            axes = int(name.partition("max_pool")[2][0])
            self._calls.append((args[0].flatten(-axes).clone(), -1, indices))
        return result

    def choice_behind(self, output: torch.Tensor) -> Choice | None:
        """The choice of which an output is the indices, a view of them or a cast; or None."""
        for source, dim, indices in reversed(self._calls):
            shared = output.untyped_storage().data_ptr() == indices.untyped_storage().data_ptr()
            if shared or torch.equal(output.flatten().long(), indices.flatten()):
                width = source.shape[dim]
                outer = source.narrow(dim, 0, 1).shape
                rows = torch.arange(outer.numel(), device=source.device).view(outer)
                spread = list(outer)
                spread[dim] = indices.numel() // outer.numel()
                laid = torch.empty_like(indices).copy_(rows.expand(spread).reshape(indices.shape))
                if shared:
                    laid = laid.as_strided(output.shape, output.stride(), output.storage_offset())
                return Choice(
                    source.movedim(dim, -1).flatten(),
                    width,
                    laid.reshape(output.shape).contiguous(),
                )
        return None
