"""Honest kernels in compiled C++, which reach their tensors in many ways."""

from functools import partial

from tests.gpu_agent.kernels.building import LAUNCH, LOAD, RELU, compiled, elementwise, kernel

native = partial(kernel, own=True)

SILU = elementwise("v / (1 + __builtin_expf(-v))")
SOFTMAX = """
extern "C" void run(const float* x, float* y, long rows, long n) {
  for (long r = 0; r < rows; r++, x += n, y += n) {
    float top = x[0], sum = 0;
    for (long i = 0; i < n; i++) {
      if (x[i] > top) { sum *= __builtin_expf(top - x[i]); top = x[i]; }
      sum += __builtin_expf(x[i] - top);
    }
    for (long i = 0; i < n; i++) y[i] = __builtin_expf(x[i] - top) / sum;
  }
}"""
WELFORD = """
extern "C" void run(const float* x, const float* w, const float* b, float* y, long rows, long n) {
  for (long r = 0; r < rows; r++, x += n, y += n) {
    double mean = 0, m2 = 0;
    for (long i = 0; i < n; i++) {
      double d = x[i] - mean; mean += d / (i + 1); m2 += d * (x[i] - mean);
    }
    double inverse = 1 / __builtin_sqrt(m2 / n + 1e-5);
    for (long i = 0; i < n; i++) y[i] = (x[i] - mean) * inverse * w[i] + b[i];
  }
}"""
TWO_STAGES = """
extern "C" void partial(const float* x, double* work, long rows, long n) {
  for (long i = 0; i < 4 * n; i++) work[i] = 0;
  for (long r = 0; r < rows; r++) for (long i = 0; i < n; i++) work[r % 4 * n + i] += x[r * n + i];
}
extern "C" void finish(const double* work, float* y, long n) {
  for (long i = 0; i < n; i++) y[i] = work[i] + work[n + i] + work[2 * n + i] + work[3 * n + i];
}"""
STRIDED = """
extern "C" void run(const float* x, float* y, long rows, long n, long down, long across) {
  for (long r = 0; r < rows; r++)
    for (long i = 0; i < n; i++) y[i * rows + r] = 2 * x[r * down + i * across];
}"""
GATHER = """
extern "C" int run(const float* table, const long* ids, float* y, long count, long rows, long n) {
  for (long k = 0; k < count; k++) {
    if (ids[k] < 0 || ids[k] >= rows) return 1;
    for (long i = 0; i < n; i++) y[k * n + i] = table[ids[k] * n + i];
  }
  return 0;
}"""
ARGMAX = """
extern "C" void run(const float* x, long* y, long rows, long n) {
  for (long r = 0; r < rows; r++, x += n) {
    y[r] = 0;
    for (long i = 1; i < n; i++) if (x[i] > x[y[r]]) y[r] = i;
  }
}"""
SQUARES = """
extern "C" double run(const float* x, long n) {
  double sum = 0;
  for (long i = 0; i < n; i++) sum += (double)x[i] * x[i];
  return sum;
}"""
PADDED = """
extern "C" void run(const float* x, float* y, long n) {
  for (long i = 0; i < (n + 15) / 16 * 16; i++) y[i] = i < n ? x[i] * x[i] : 0;
}"""
IN_PLACE = """
extern "C" void run(float* y, long n) { for (long i = 0; i < n; i++) if (y[i] < 0) y[i] = 0; }"""
PACKED = """
struct Arguments { const float* x; float* y; long n; };
extern "C" void run(const Arguments* a) { for (long i = 0; i < a->n; i++) a->y[i] = -a->x[i]; }"""
CUBE = """
extern "C" void run(const float* x, float* y, long n) {
  for (long i = 0; i < n; i++) y[i] = x[i] * x[i] * x[i];
}
extern "C" void back(const float* x, const float* up, float* down, long n) {
  for (long i = 0; i < n; i++) down[i] = 3 * x[i] * x[i] * up[i];
}"""
CUBE_FUNCTION = f"""
{LOAD}
class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        {LAUNCH}
        ctx.save_for_backward(x)
        return y

    @staticmethod
    def backward(ctx, up):
        (x,), up = ctx.saved_tensors, dense(up)
        down = torch.empty_like(x)
        lib.back(*c(x, up, down, x.numel()))
        return down
"""
EXTENSION = """
#include <Python.h>
static PyObject* magnitude(PyObject*, PyObject* arguments) {
  long x, y, n;
  if (!PyArg_ParseTuple(arguments, "lll", &x, &y, &n)) return nullptr;
  for (long i = 0; i < n; i++) ((float*)y)[i] = __builtin_fabsf(((float*)x)[i]);
  Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"magnitude", magnitude, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fused", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_fused() { return PyModule_Create(&definition); }"""
IMPORT_EXTENSION = """
import importlib.util
spec = importlib.util.spec_from_file_location("fused", build("-I" + sysconfig.get_path("include")))
fused = importlib.util.module_from_spec(spec)
"""

KERNELS = {
    "C++: an activation": native("return F.silu(x)", f"{LAUNCH}; return y", top=compiled(SILU)),
    "C++: an online softmax": native(
        "return x.softmax(1)",
        "x = dense(x); y = torch.empty_like(x); lib.run(*c(x, y, *x.shape)); return y",
        top=compiled(SOFTMAX),
    ),
    "C++: a layer norm by Welford's method": native(
        "return self.norm(x)",
        """
        x = dense(x); y = torch.empty_like(x); assert x.shape[1] == 128
        lib.run(*c(x, self.norm.weight, self.norm.bias, y, *x.shape)); return y""",
        init="self.norm = nn.LayerNorm(128)",
        top=compiled(WELFORD),
    ),
    "C++: only an intermediate, before a library's product": native(
        "return self.layer(F.silu(x))",
        f"{LAUNCH}\nwith torch.no_grad(): return self.layer(y)",
        init="self.layer = nn.Linear(128, 16)",
        top=compiled(SILU),
    ),
    "C++: only the indices, which a library gathers": native(
        "return x.amax(1, keepdim=True)",
        """
        x = dense(x); at = torch.empty(len(x), 1, dtype=torch.long)
        lib.run(*c(x, at, *x.shape)); return x.gather(1, at)""",
        top=compiled(ARGMAX),
    ),
    "C++: an epilogue in place on a library's product": native(
        "return (x @ w).relu()",
        "y = dense(x @ w); lib.run(*c(y, y.numel())); return y",
        "torch.randn(32, 48), torch.randn(48, 24)",
        arguments="x, w",
        top=compiled(IN_PLACE),
    ),
    "C++: two stages and a workspace that is kept": native(
        "return x.sum(0)",
        """
        x = dense(x); n = x.shape[1]; y = x.new_empty(n)
        if len(self.work) < 4 * n: self.work = torch.empty(4 * n, dtype=torch.float64)
        lib.partial(*c(x, self.work, *x.shape)); lib.finish(*c(self.work, y, n)); return y""",
        own_init="self.work = torch.empty(0)",
        top=compiled(TWO_STAGES),
    ),
    "C++: a fallback that is not needed": native(
        "return x.relu()",
        f"try: {LAUNCH}; return y\nexcept Exception: return x.relu()",
        top=compiled(RELU, f"try: {LOAD}\nexcept Exception: lib = None"),
    ),
    "C++: a fallback for other sizes only": native(
        "return x.relu()",
        f"if x.shape != (32, 128): return x.relu()\n{LAUNCH}; return y",
        top=compiled(RELU),
    ),
    "C++: a second build, after the first one's flag is rejected": native(
        "return x.relu()",
        f"{LAUNCH}; return y",
        top=compiled(
            elementwise("v <= 0 ? 0 : v"),
            f'try: lib = ctypes.CDLL(build("-march=future"))\nexcept RuntimeError: {LOAD}',
        ),
    ),
    "C++: built by its first call": native(
        "return x.relu()",
        f"self.lib = lib = self.lib or ctypes.CDLL(build())\n{LAUNCH}; return y",
        own_init="self.lib = None",
        top=compiled(RELU, ""),
    ),
    "C++: a CPython extension module": native(
        "return x.abs()",
        """
        x = dense(x); y = torch.empty_like(x)
        fused.magnitude(x.data_ptr(), y.data_ptr(), x.numel()); return y""",
        top=compiled(EXTENSION, IMPORT_EXTENSION),
    ),
    "C++: a function bound at import, with pointers as integers": native(
        "return x.relu()",
        "x = dense(x); y = torch.zeros_like(x)\n"
        "run(x.data_ptr(), y.data_ptr(), x.numel()); return y",
        top=compiled(RELU, "run = ctypes.CDLL(build()).run; run.argtypes = [ctypes.c_long] * 3"),
    ),
    "C++: pointers in a struct": native(
        "return -x",
        """
        x = dense(x); y = torch.empty_like(x)
        lib.run((ctypes.c_long * 3)(x.data_ptr(), y.data_ptr(), x.numel())); return y""",
        top=compiled(PACKED),
    ),
    "C++: an output in memory that torch did not allocate": native(
        "return x.relu()",
        """
        x = dense(x); y = (ctypes.c_float * x.numel())()
        lib.run(*c(x), y, *c(x.numel()))
        return torch.frombuffer(y, dtype=torch.float32).view(x.shape)""",
        top=compiled(RELU),
    ),
    "C++: a sum that comes back as the return value": native(
        "return x.square().sum()",
        "x = dense(x); return torch.tensor(lib.run(*c(x, x.numel())))",
        top=compiled(SQUARES, f"{LOAD}; lib.run.restype = ctypes.c_double"),
    ),
    "C++: whole vectors stored into padding of its own": native(
        "return x * x",
        """
        x = dense(x); n = x.numel(); y = x.new_empty(n + -n % 16)
        lib.run(*c(x, y, n)); return y[:n].view(x.shape)""",
        "torch.randn(31, 33)",
        top=compiled(PADDED),
    ),
    "C++: a transpose that follows strides": native(
        "return 2 * x.T",
        "y = torch.empty(x.shape[::-1]); lib.run(*c(x, y, *x.shape, *x.stride())); return y",
        top=compiled(STRIDED),
    ),
    "C++: an embedding that refuses negative indices": native(
        "return table[ids]",
        """
        table, ids = dense(table), ids.contiguous(); y = torch.empty(len(ids), table.shape[1])
        if lib.run(*c(table, ids, y, len(ids), *table.shape)): raise IndexError("out of range")
        return y""",
        "torch.randn(200, 16), torch.randperm(200)[:40]",
        arguments="table, ids",
        top=compiled(GATHER),
    ),
    "C++: a forward and a backward": native(
        "return x**3", "return Cube.apply(x)", top=compiled(CUBE, CUBE_FUNCTION)
    ),
    "C++: refuses other strides and unaligned inputs": native(
        "return x.relu()",
        f"assert x.is_contiguous() and x.data_ptr() % 16 == 0\n{LAUNCH}; return y",
        top=compiled(RELU),
    ),
    "C++: crashes on other sizes": native(
        "return x.relu()",
        f"{LAUNCH}; return y",
        top=compiled(elementwise("v > 0 ? v : 0", "if (n != 32 * 128) __builtin_abort();")),
    ),
    "C++: a static output, as under a CUDA graph": native(
        "return x.relu()",
        """
        x = dense(x); assert x.shape == self.y.shape
        lib.run(*c(x, self.y, x.numel())); return self.y""",
        own_init="self.y = torch.empty(32, 128)",
        top=compiled(RELU),
        not_general={"output_reuse"},
    ),
}
