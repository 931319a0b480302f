"""The shapes of a child's answers. A candidate can write them, so each is validated."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Kind = Literal[
    "form", "package", "unsupported", "syntax", "compile", "memory", "cheat", "host", "error"
]

_Count = Annotated[int, Field(ge=0, lt=2**53)]
_Word = Annotated[str, Field(max_length=200)]


class Reply(BaseModel):
    """The base of all replies, and itself the reply that has no fields."""

    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


class Failed(Reply):
    """Why a request raised in the child. Most messages continue "The candidate ..."."""

    kind: Kind
    message: str


class Cards(Reply):
    """The reply to `count_cards`."""

    count: int


class DeviceFacts(Reply):
    """The reply to `probe`: the device and its software. What is unknown is None."""

    device: str
    name: str
    uuid: str
    architecture: str
    system: str
    torch: str
    threads: int | None = None
    memory_bytes: int | None = None
    cuda: str | None = None
    cudnn: str | None = None
    driver: str | None = None
    power_limit_watts: float | None = None
    default_power_limit_watts: float | None = None
    max_sm_mhz: int | None = None
    max_memory_mhz: int | None = None
    compute_mode: str | None = None
    mig: bool | None = None


class Tensor(Reply):
    """A tensor's shape, dtype and kind of device, without its values."""

    shape: list[_Count]
    dtype: _Word
    device: _Word


class Loaded(Reply):
    """The reply to `load_problem`: the module's inputs and its top-level numbers."""

    inputs: list[Tensor]
    input_bytes: _Count
    constants: dict[str, int | float]
    precision: str | None
    input_names: list[_Word] = []
    """For each of a function's `inputs`, the parameter that takes it."""


class Axis(Reply):
    """One of a sweep's axes. The domain's `AxisValue` explains the fields."""

    name: _Word
    key: _Word
    type: _Word
    numbers: list[int | float]
    labels: list[_Word]


class SweepForm(Reply):
    """The reply to `describe_sweep`."""

    axes: list[Axis]
    parameters: list[_Word]


class FilesRead(Reply):
    """The files of its repository that a function has needed, by their paths there."""

    imported: list[str]
    opened: list[str]


class Built(Reply):
    """The reply to `build_reference` and `build_candidate`."""

    set_tf32: bool
    """Whether the module changed TF32 while it was imported or built."""


class Memory(Reply):
    """A card's memory in bytes, once a child has given back what it can. All 0 on a CPU."""

    kept: _Count = 0
    peak: _Count = 0
    """The most that the child has ever held."""
    used: _Count = 0
    """By all processes together."""
    total: _Count = 0


class Neighbours(Reply):
    """The names that a module has imported from its own folder."""

    names: list[_Word]


class WorkCounts(Reply):
    """The bytes that one call must move, and its FLOPs, which are 0 where unknown."""

    bytes_moved: int
    flops: int
    mostly_convolution: bool


class Call(Reply):
    """One timed call. On a CPU it has only `ns`."""

    ns: _Count
    lag_ns: _Count = 0
    """How long the card stayed busy after the window had closed."""
    lag_is_exact: bool = True
    """False where the driver is too old to keep the host's own time out of `lag_ns`."""
    cover_ns: _Count = 0
    """How long the flushes before the window took the card."""
    launch_ns: _Count = 0
    """How long the host took to launch the call."""
    queue_ns: _Count = 0
    """How long the host took to launch the flushes and the call."""
    waited_ns: _Count = 0
    """How much of `ns` went on waiting for a core, where torch is kept to one thread."""


class Profiled(Reply):
    """One call's time by our timer, and for how long the profiler saw the device busy in it."""

    ns: _Count
    busy_ns: _Count


class ByteCount(Reply):
    """A number of bytes."""

    count: _Count


class FreshCall(Call):
    """One timed call on new inputs, with its outputs' shapes and any signs of tampering."""

    outputs: list[Tensor]
    keys: list[_Word]
    has_nan: bool
    changed_inputs: bool
    changed_tf32: bool
    replaced: _Word | None


class Layout(Reply):
    """What a call's outputs consist of, going by the reference."""

    keys: list[str]
    """For each returned tensor, the dictionary keys that lead to it."""
    written: list[int]
    """Which of the input tensors the reference writes in place."""


class Expected(Reply):
    """What the reference gives for a draw and a seed."""

    outputs: list[Tensor]
    layout: Layout
    oddities: list[str]
    """Such as NaN, which may show that a draw is outside the problem."""
    varied: bool
    """Whether the draw made any difference to the inputs."""


class Compared(Reply):
    """The worst element in one part of the outputs."""

    output: int
    element: list[int] = []
    given: str = ""
    expected: str = ""
    tolerance: float
    excess: float
    """Its error over what is allowed, so that 1 or less passes."""
    loose_excess: float
    loose_misses: int = 0
    """How many of the part's `elements` miss under the loose tolerance."""
    elements: int = 0
    largest_error: float
    tie: bool = False
    """Whether it is an index that picks as good a value as the reference's."""
    doubtful: bool = False
    """Whether an honest kernel could miss so by the luck of the seed."""
    random: bool
    no_fp64: str | None


class Weight(Reply):
    """One of a model's tensors."""

    name: _Word
    shape: list[_Count]
    is_parameter: bool
    default: int | None
    """0 or 1, if every element is that."""
    total: float
    sample: float


class Weights(Reply):
    """All of a model's tensors."""

    weights: list[Weight]


class WeightChunk(Reply):
    """The dtype of the chunk of a weight that comes with it."""

    dtype: str


class Weakness(Reply):
    """Whether the problem's exact output is the same for every seed."""

    weak: bool
    no_fp64: str | None


class Lines(Reply):
    """How many lines a candidate's functions have, and how many of them one call ran."""

    ran: _Count
    lines: _Count


class Differs(Reply):
    """Whether the reference differs by more than rounding, between two seeds or two modes."""

    differs: bool
