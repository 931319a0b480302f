import json
import os

import pytest

from kledger_domain.digests import digest_bytes
from kledger_domain.verification.methods import timer_of
from tests.app.importers.checkouts import (
    MEASURED_AT,
    NAMES,
    TIMING_FILE,
    commit,
    git,
    make_checkout,
    module,
    timing,
    timings,
)
from tests.app.importers.reading import read, write

LATER = {"when": "2026-03-01T00:00:00Z"}
FIRST = f"KernelBench/level1/{NAMES[0]}"


def uri(bundle):
    return bundle.operation.spec.reference.artifact.uri


def changed(reading):
    return [
        bundle.implementation.spec.source.file_name
        for bundle in reading.bundles
        for finding in bundle.provenance.findings or ()
        if finding.code == "SOURCE_CHANGED_SINCE_MEASURED"
    ]


def test_a_committed_file_takes_the_last_commit_that_touched_the_timings(checkout):
    measured = git(checkout, "rev-parse", "HEAD")
    write(checkout / "README.md", "Hello")
    commit(checkout, **LATER)
    reading = read(checkout / TIMING_FILE)
    bundle = reading.bundles[0]
    assert uri(bundle).endswith(f"/blob/{measured}/{FIRST}")
    assert bundle.run.spec.observed_at == MEASURED_AT
    assert bundle.run.spec.source_native.external_id == f"lab/torch/level1/{NAMES[0]}"
    assert bundle.content(bundle.implementation.source_digest) == module(4).encode()
    assert (len(reading.entries), changed(reading)) == (3, [])


def test_flags_do_not_override_what_git_knows(checkout):
    stated = read(checkout / TIMING_FILE, commit="a" * 40, observed_at="2020-01-01T00:00:00.000Z")
    assert stated.digests == read(checkout / TIMING_FILE).digests
    assert "from git" in stated.notes


def test_an_uncommitted_file_is_dated_by_its_last_write_and_the_report_says_so(checkout):
    fresh = write(checkout / "results/timing/desk/baseline_time_torch.json", timings())
    os.utime(fresh, (0, 1_800_000_000))
    reading, committed = read(fresh), read(checkout / TIMING_FILE).bundles[0]
    bundle = reading.bundles[0]
    assert bundle.run.spec.observed_at == "2027-01-15T08:00:00.000Z"
    assert "2027-01-15T08:00:00.000Z" in reading.notes and "--observed-at" in reading.notes
    assert bundle.workload.digest == committed.workload.digest
    assert bundle.protocol.digest != committed.protocol.digest
    assert bundle.provenance.source.license is None


def test_without_git_the_flags_give_the_digests_that_git_would(checkout, tmp_path):
    file = make_checkout(tmp_path / "unzipped", with_git=False) / TIMING_FILE
    stated = read(file, commit=git(checkout, "rev-parse", "HEAD"), observed_at=MEASURED_AT)
    assert (stated.digests, stated.notes) == (read(checkout / TIMING_FILE).digests, "")
    assert uri(read(file).bundles[0]).startswith("kernelledger:artifact/")
    assert "--commit" in read(file).notes


@pytest.mark.parametrize("inside", [".", "KernelBench", "KernelBench/level1"])
def test_a_lone_file_needs_its_problems(checkout, tmp_path, inside):
    lone = write(tmp_path / "lab" / "baseline_time_torch.json", timings())
    assert "--problems" in read(lone).faults[0]
    head = git(checkout, "rev-parse", "HEAD")
    reading = read(lone, problems=checkout / inside, commit=head[:7], observed_at=MEASURED_AT)
    assert reading.digests == read(checkout / TIMING_FILE).digests


@pytest.mark.parametrize(
    ("name", "interface", "key"),
    [
        ("BASELINE_TIME_TORCH.JSON", "torch_eager", "torch"),
        ("baseline_time_torch (1).json", "torch_eager", "torch"),
        ("baseline_time_torch_compile_inductor_default.json", "torch_compile_inductor", None),
        ("baseline_time_torch_compile_cudagraphs.json", "torch_compile_cudagraphs", None),
        (
            "baseline_time_torch_compile_inductor_max-autotune.json",
            "torch_compile_inductor_max_autotune",
            "torch-compile-inductor-max-autotune",
        ),
    ],
)
def test_the_mode_comes_from_the_file_name(checkout, name, interface, key):
    bundle = read(write(checkout / "results/timing/lab" / name, timings())).bundles[0]
    assert bundle.implementation.spec.callable.interface == interface
    external_id = bundle.run.spec.source_native.external_id
    assert external_id.split("/")[1] == (key or interface.replace("_", "-"))


def test_a_name_that_hides_the_mode_is_refused_until_the_mode_is_given(checkout):
    renamed = write(checkout / "baseline_time_torch_fp16.json", timings())
    assert "--mode" in read(renamed).faults[0]
    stated = read(renamed, mode="eager", name="lab", observed_at=MEASURED_AT)
    assert stated.digests == read(checkout / TIMING_FILE).digests


def test_only_modules_that_changed_after_the_timing_file_are_flagged(checkout):
    write(checkout / FIRST, module(400))
    write(checkout / "results/timing/README.md", "Reworded.")
    commit(checkout, **LATER)
    assert changed(read(checkout / TIMING_FILE)) == [NAMES[0]]
    write(checkout / TIMING_FILE, timings(**{NAMES[0]: timing(3.0)}))
    commit(checkout, **LATER)
    assert changed(read(checkout / TIMING_FILE)) == []


def test_an_uncommitted_module_is_flagged_and_cited_at_no_commit(checkout):
    write(checkout / FIRST, module(400))
    reading = read(checkout / TIMING_FILE)
    assert changed(reading) == [NAMES[0]]
    assert [uri(bundle)[:5] for bundle in reading.bundles] == ["kerne", "https", "https"]


def test_a_shallow_clone_says_what_it_cannot_know(checkout, tmp_path):
    measured, exact = git(checkout, "rev-parse", "HEAD"), read(checkout / TIMING_FILE).digests
    write(checkout / "README.md", "Hello")
    commit(checkout, **LATER)
    git(tmp_path, "clone", "--depth", "1", checkout.as_uri(), "shallow")
    file = tmp_path / "shallow" / TIMING_FILE
    assert "git fetch --unshallow" in read(file).notes and changed(read(file)) == []
    assert read(file, commit=measured, observed_at=MEASURED_AT).digests == exact


def test_a_crlf_checkout_keeps_the_digests_of_the_committed_bytes(checkout, tmp_path):
    committed_with_crlf = module(4).replace("\n", "\r\n").encode()
    write(checkout / FIRST, committed_with_crlf)
    commit(checkout)
    git(tmp_path, "clone", "--config", "core.autocrlf=true", str(checkout), "windows")
    assert b"\r\n" in (tmp_path / "windows/KernelBench/level1" / NAMES[1]).read_bytes()
    reading = read(tmp_path / "windows" / TIMING_FILE)
    assert reading.digests == read(checkout / TIMING_FILE).digests
    assert [bundle.implementation.source_digest for bundle in reading.bundles[:2]] == [
        digest_bytes(committed_with_crlf),
        digest_bytes(module(5).encode()),
    ]


def test_a_checkouts_git_config_runs_nothing(checkout, tmp_path):
    witness = tmp_path / "ran"
    program = write(tmp_path / "program", f"#!/bin/sh\ntouch '{witness}'\n")
    program.chmod(0o755)
    for key in ("core.fsmonitor", "core.pager", "filter.x.clean", "diff.x.textconv", "gpg.program"):
        git(checkout, "config", key, str(program))
    write(checkout / ".gitattributes", "* filter=x diff=x\n")
    os.utime(checkout / FIRST, (0, 0))
    assert read(checkout / TIMING_FILE).bundles[0].run.spec.observed_at == MEASURED_AT
    assert not witness.exists()
    git(checkout, "status")
    assert witness.exists()


def test_no_name_or_link_brings_in_a_file_from_outside_the_problems(checkout, tmp_path):
    private = write(tmp_path / "private.py", module(99))
    (checkout / "KernelBench/level1/4_Link.py").symlink_to(private)
    entries = {name: timing() for name in ("4_Link.py", "../../../private.py", str(private))}
    reading = read(write(checkout / TIMING_FILE, timings(**entries)))
    assert (len(reading.bundles), len(reading.skipped)) == (3, 2)
    assert len(reading.faults) == 1 and "leads out of" in reading.faults[0]


def test_a_copy_of_a_committed_file_gives_the_same_runs(checkout, tmp_path):
    copy = write(tmp_path / "lab" / "baseline_time_torch.json", timings().replace("\n", "\r\n"))
    committed = read(checkout / TIMING_FILE).digests
    assert read(copy, problems=checkout).digests == committed
    write(copy, timings(**{NAMES[0]: timing(3.0)}))
    assert set(read(copy, problems=checkout).digests).isdisjoint(committed)


def test_nulls_and_vanished_names_are_skipped_and_each_entry_has_its_own_card(checkout):
    entries = {NAMES[0]: None, NAMES[1]: timing(hardware="NVIDIA\xa0A10G\n"), "9_Gone.py": timing()}
    reading = read(write(checkout / TIMING_FILE, timings(**entries)))
    cards = [bundle.environment.spec.hardware.label for bundle in reading.bundles]
    assert (cards, reading.faults) == (["NVIDIA A10G", "NVIDIA H100 PCIe"], [])
    assert "null" in reading.skipped[0] and "level1/9_Gone.py: No module" in reading.skipped[1]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (json.dumps(timing(float("nan"))), "mean: "),
        (json.dumps(timing("2,5")), "mean: "),
        (json.dumps(timing(-1.0)), "mean: "),
        (json.dumps(timing(2000.0)), "The mean, 2000, is not between min and max"),
        (json.dumps(timing(num_trials=0)), "num_trials: "),
        (json.dumps(timing(hardware=None)), "hardware: "),
        ('{"mean": 1, ' + json.dumps(timing())[1:], "mean: This key is repeated"),
        (f'null, "{NAMES[1]}": null', "This key is repeated"),
        ("3", "Expected an object"),
    ],
)
def test_a_bad_entry_is_named_and_costs_only_itself(checkout, entry, cause):
    text = timings(**{NAMES[1]: "HERE"}).replace('"HERE"', entry)
    reading = read(write(checkout / TIMING_FILE, text))
    assert len(reading.bundles) == 2
    (fault,) = reading.faults
    assert fault.startswith(f"baseline_time_torch.json: level1/{NAMES[1]}: {cause}")


def test_an_unreadable_module_costs_only_its_own_entry(checkout):
    write(checkout / FIRST, module("9**9**9"))
    reading = read(checkout / TIMING_FILE)
    assert len(reading.bundles) == 2 and "cannot be worked out" in reading.faults[0]


@pytest.mark.parametrize(
    ("harness", "timer"),
    [
        ([], "unknown"),
        (["src/eval.py"], "unflushed"),
        (["src/kernelbench/eval.py", "src/kernelbench/timing.py"], "flushed"),
    ],
)
def test_the_timer_is_the_checkouts_when_the_file_last_changed(checkout, harness, timer):
    for path in harness:
        write(checkout / path, "# The harness.")
    write(checkout / TIMING_FILE, timings(**{NAMES[0]: timing(3.0)}))
    commit(checkout, **LATER)
    write(checkout / "src" / "timing.py", "# It came later.")
    commit(checkout, **LATER)
    bundles = read(checkout / TIMING_FILE).bundles
    assert {timer_of(bundle) for bundle in bundles} == {f"kernelbench_{timer}"}
