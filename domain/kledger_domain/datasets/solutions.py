"""A dataset's solution as a source pack and its manifests."""

import posixpath

from kledger_domain.datasets.problems import described
from kledger_domain.datasets.records import CompileOptions, Harness, Solution
from kledger_domain.digests import Json
from kledger_domain.functions.definitions import Function, token_of
from kledger_domain.functions.packs import SourcePack
from kledger_domain.manifests.envelope import manifest
from kledger_domain.provenance import slugify

_FOR_ANY_DEVICE = {"python", "pytorch", "cpp"}
_LANGUAGES = {"pytorch": "python", "cuda_cpp": "cuda"}


def foreign_binding(solution: Solution) -> str | None:
    """The name of a C++ solution's binding if torch's extension builder cannot load it.

    FlashInfer-Bench defaults to TVM-FFI, but its earliest solutions use torch and name no binding.
    """
    stated = solution.spec.binding.strip().lower()
    if solution.entry[0].endswith(".py") or stated == "torch":
        return None
    binds_itself = any("PYBIND11_MODULE" in (file.content or "") for file in solution.sources)
    return stated or (None if binds_itself or solution.harness is Harness.SOL else "tvm-ffi")


def pack_of(solution: Solution) -> SourcePack:
    """A solution's files, and how it is built and called. Raises `Refusal`."""
    entry, function = solution.entry
    fields: Json = {
        "function": function,
        "entry": entry,
        "files": {source.path: source.content for source in solution.sources},
        "fillsOutputs": solution.spec.destination_passing_style,
        "needsCard": not _FOR_ANY_DEVICE.issuperset(solution.languages) or None,
    }
    if entry.endswith(".py"):
        # One harness imports a solution's files as a package, and the other from their folder.
        module = "." + entry.removesuffix(".py").replace("/", ".")
        folders = list(dict.fromkeys([".", posixpath.dirname(entry) or "."]))
        return SourcePack.of(fields | {"module": module, "folders": folders})
    linked = ["-lcuda"] if solution.harness is Harness.SOL else []
    flags = solution.spec.compile_options or CompileOptions(cuda_cflags=[], ld_flags=linked)
    build = {"cflags": flags.cflags, "cudaCflags": flags.cuda_cflags, "ldFlags": flags.ld_flags}
    return SourcePack.of(fields | {"build": build})


def implementation_of(solution: Solution, pack: SourcePack, operation: Json) -> Json:
    """A solution's ImplementationRevision, which credits its author."""
    found = Function(pack).implementation(operation, title=solution.name)
    spec, languages = found["spec"], solution.languages
    language = next((name for name in languages if name not in _FOR_ANY_DEVICE), languages[0])
    spec["projectRevision"] = {"version": solution.name[-100:]}
    spec["callable"]["language"] = token_of(_LANGUAGES.get(language, language))
    if binding := foreign_binding(solution):
        spec["callable"]["interface"] = token_of(binding)
    if solution.author:
        found["metadata"]["authors"] = [{"name": solution.author}]
    return described(found, solution.description)


def project_of(solution: Solution) -> Json:
    """The SoftwareProject of a solution's author."""
    name = solution.author.strip() or "Custom kernels"
    return manifest("SoftwareProject", slugify(name), None, {"name": name})
