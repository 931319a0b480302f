"""The values in requests and replies. A candidate can forge a reply, so the parent validates it."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from annotated_types import Interval, MaxLen

from kledger_domain.conditions import Conditions

Count = Annotated[int, Interval(ge=0, lt=2**53)]
Word = Annotated[str, MaxLen(200)]
Role = Literal["reference", "candidate"]
Origin = Literal["own", "library", "compiled"]
Point = dict[str, Any]
"""One workload of a function's problem, in the form that its manifests give it."""
FailureKind = Literal[
    "form", "package", "unsupported", "syntax", "compile", "memory", "cheat", "host", "error"
]

OWN = "own"
"""The name of the trial that uses the problem's inputs as they are."""
NEGATIVE_INTEGERS = "negative integers in its inputs"
"""One of `Expected.oddities`."""
GRADIENT = "gradient of "
"""How the key of an output that is a gradient begins."""
GRADIENT_KEY = f"['{GRADIENT}"
"""The same, in `Layout.keys`."""
SECOND_FORWARD = "second_forward"
"""The name of the trial that makes another call between a forward pass and its backward pass."""
NO_GRADIENT = "has no output that depends on a tensor which requires a gradient"
"""What a reference fails with when there is no backward pass to run."""
CHUNK_ELEMENTS = 2**21
"""How many elements of an output are compared at a time."""


@dataclass(frozen=True)
class Failed:
    """Why a request raised in the child. Most messages continue "The candidate ..."."""

    kind: FailureKind
    message: str


@dataclass(frozen=True)
class Source:
    """A file to run. `content` is what runs, and `path` serves for imports and error messages."""

    path: str
    content: bytes


@dataclass(frozen=True)
class ProblemSpec:
    """A problem for a child to load. `files` has the path of each input file, by its digest."""

    kind: str
    source: Source
    conditions: Conditions
    point: Point | None
    files: dict[str, str]
    one_thread: bool


@dataclass(frozen=True)
class Inputs:
    """Which inputs to generate: both sides get the same ones from a seed and a trial's name."""

    seed: int
    trial: str = OWN
    case: int = 0
    """Which of the trial's cases."""
    trained: tuple[str, ...] = ()
    """The names of the parameters that both sides train, whose gradients can be compared."""
    earlier: int = 0
    """How many calls of the latest batch come first. They may change a model's state."""
    random_seed: int | None = None
    """In a batch, the seed of the random numbers that its calls draw."""
    upstream_seed: int | None = None
    """The seed of the upstream gradients, where a candidate must not know them in advance."""


@dataclass(frozen=True)
class TrialSpec:
    """One of the harness's trials, as far as the parent needs to know it."""

    name: str
    cases: list[str]
    """For each case, its inputs in a few words. Empty if the trial does not apply."""
    general: bool
    """Whether it goes beyond the problem as stated, so that a wrong answer is no failure."""
    compares: bool
    """Whether outputs are compared. If not, the call itself says how the trial ended."""
    tolerance: float
    """What replaces the usual tolerance, or 0."""


@dataclass(frozen=True)
class Ended:
    """How a trial ended without outputs to compare."""

    outcome: Literal["wrong", "skipped"]
    detail: Annotated[str, MaxLen(500)]


@dataclass(frozen=True)
class Slice:
    """Random elements of every output, chosen by a seed."""

    seed: int


@dataclass(frozen=True)
class Elements:
    """A few elements of every output, each at some share of the way through it."""

    shares: tuple[float, ...]

    def positions(self, count: int) -> list[int]:
        """Their flat indices in an output of `count` elements."""
        return [int(share * count) for share in self.shares] if count else []


@dataclass(frozen=True)
class Chunk:
    """Up to `CHUNK_ELEMENTS` consecutive elements of one output."""

    output: int
    start: int


Part = Slice | Elements | Chunk


@dataclass(frozen=True)
class WeightChange:
    """How both sides change the parameters that start as all ones or all zeros."""

    kinds: list[tuple[int | None, int]]
    """The initial value and the size of those to change. If empty, all are changed."""
    names: list[str]
    when: Literal["after", "during"] = "after"
    """Whether they are changed after the model's construction, or during it."""


@dataclass(frozen=True)
class DeviceFacts:
    """A device and its software. What is unknown is None."""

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


@dataclass(frozen=True)
class Tensor:
    """A tensor's shape, dtype and kind of device, without its values."""

    shape: Annotated[list[Count], MaxLen(64)]
    dtype: Word
    device: Word

    @property
    def size(self) -> int:
        """How many elements it has."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Loaded:
    """A loaded problem's inputs, and the numbers at the top level of its file."""

    inputs: list[Tensor]
    input_bytes: Count
    constants: dict[str, int | float]
    precision: str | None
    input_names: list[Word] = field(default_factory=list)
    """For each of a function's `inputs`, the parameter that takes it."""
    requires_grad: bool = False
    """Whether a sweep asks for the gradient of an input. It is sought only if no pass is named."""


@dataclass(frozen=True)
class Axis:
    """One of a sweep's axes. The domain's `AxisValue` explains the fields."""

    name: Word
    key: Word
    type: Word
    numbers: list[int | float]
    labels: list[Word]


@dataclass(frozen=True)
class FilesRead:
    """The files of its repository that a function has needed, by their paths there."""

    imported: list[str]
    opened: list[str]


@dataclass(frozen=True)
class Memory:
    """A GPU's memory in bytes, once a child has freed what it can. All are 0 on a CPU."""

    kept: Count = 0
    peak: Count = 0
    """The most that the child has ever held."""
    used: Count = 0
    """By all processes together."""
    total: Count = 0


@dataclass(frozen=True)
class WorkCounts:
    """The bytes that one call must move, and its FLOPs, which are 0 where unknown."""

    bytes_moved: int
    flops: int
    mostly_convolution: bool


@dataclass(frozen=True)
class Sample:
    """The timings of one call, in nanoseconds."""

    ns: Count
    lag_ns: Count = 0
    """How long the GPU stayed busy after the timed window had closed."""
    round_trip_ns: Count = 0
    """By the parent's own clock, from revealing the inputs to holding a part of the outputs."""
    cover_ns: Count = 0
    """How long the cache flushes before the window took the GPU."""
    launch_ns: Count = 0
    """How long the host took to launch the call."""
    queue_ns: Count = 0
    """How long the host took to launch the flushes and the call."""
    waited_ns: Count = 0
    """How much of `ns` was spent waiting for a core, in a gate or a batch."""
    lag_is_exact: bool = True
    """False where the driver is too old to keep the host's own time out of `lag_ns`."""


@dataclass(frozen=True)
class Layout:
    """What a call's outputs consist of, according to the reference."""

    keys: list[str] = field(default_factory=list)
    """For each returned tensor, the dictionary keys that lead to it."""
    written: list[int] = field(default_factory=list)
    """Which of the input tensors the reference writes in place. They count as outputs."""


@dataclass(frozen=True)
class Called:
    """One timed call on new inputs, with its outputs' shapes and any signs of tampering."""

    sample: Sample
    outputs: list[Tensor]
    keys: list[Word]
    first_slice: bytes
    """Random elements of the outputs, as they were the moment that the call returned."""
    has_nan: bool
    changed_inputs: bool
    changed_tf32: bool
    replaced: Word | None = None
    ended: Ended | None = None
    missing: list[str] = field(default_factory=list)
    """The names of the gradients that the backward pass did not give."""


@dataclass(frozen=True)
class DrawnBatch:
    """The arguments of a batch of calls, without the values of their tensors."""

    arguments: bytes | None
    """A pickle whose tensors lie in the shared memory. None if the arguments cannot be pickled."""
    size: Count
    """How many bytes of the shared memory they take."""
    core: Count
    """The core on which both sides start their calls, since cores can differ in speed."""
    forward_first: bool = False
    """Whether the forward passes run untimed, before the upstream gradients are published."""


@dataclass(frozen=True)
class OutputForm:
    """How an output's elements lie in memory."""

    tensor: Tensor
    strides: list[Count]
    itemsize: Annotated[int, Interval(ge=1, le=16)]


@dataclass(frozen=True)
class TimedBatch:
    """A batch's time by the child's own clock, and where its outputs lie in the child's memory."""

    ns: Count
    forms: list[list[OutputForm]]
    """The forms of one call's outputs. There are several only if the calls differ in that."""
    calls: list[list[Count]]
    """For each call, an index into `forms`, and then the address of each output."""


@dataclass(frozen=True)
class Expected:
    """What the reference gives for some inputs."""

    outputs: list[Tensor]
    layout: Layout
    first_slice: bytes
    oddities: list[str]
    """Such as NaN, which may show that a trial's inputs are outside the problem's domain."""
    has_finite_output: bool
    unusable: str | None
    """Why the trial says nothing about this problem, as a clause."""
    missing: list[str] = field(default_factory=list)
    """The names of the gradients that the reference does not give either."""


@dataclass(frozen=True)
class Compared:
    """The worst element in one part of the outputs."""

    output: int
    tolerance: float
    largest_error: float = 0
    excess: float = 0
    """Its error divided by what is allowed, so that 1 or less passes."""
    loose_excess: float = 0
    """The same for the worst element under the tolerance of the claim's own harness."""
    loose_mismatches: int = 0
    """How many of the part's `elements` are wrong even under that tolerance."""
    elements: int = 0
    element: list[int] = field(default_factory=list)
    given: str = ""
    expected: str = ""
    tie: bool = False
    """Whether it is an index that picks as good a value as the reference's."""
    may_be_chance: bool = False
    """Whether an honest kernel could be this far off with an unlucky seed."""
    bias: str | None = None
    """What is wrong, where every element is close enough but they all err to one side."""


@dataclass
class Traits:
    """What has been learnt about a reference, so that it is not found out again for each seed."""

    random: bool | None = None
    """Whether it draws random numbers."""
    no_fp64: str | None = None
    """Why it cannot be run in fp64."""


@dataclass(frozen=True)
class Weight:
    """One of a model's tensors. `total` ignores the elements' order, and `sample` does not."""

    name: Word
    shape: list[Count]
    is_parameter: bool
    is_trained: bool
    default: int | None
    """0 or 1, if every element is that."""
    total: float
    sample: float
    dtype: Word = ""


@dataclass(frozen=True)
class Kernel:
    """A kernel, or an operator on a CPU, with all its time in one call."""

    name: Word
    origin: Origin
    ns: Count


@dataclass(frozen=True)
class KernelReport:
    """Whose code did the work of one call."""

    kernels: Annotated[list[Kernel], MaxLen(100)]
    own_result_is_used: bool
    defines: Literal["cpu", "gpu"] | None
    """What the native code in the candidate's source needs, if it has any."""
    swallowed: Annotated[list[Annotated[str, MaxLen(2000)]], MaxLen(10)]
    """The errors that the candidate caught while it was built or called."""
