"""`kledger import`, from the command line to what a ledger then holds."""

import gzip
import json
import signal
import subprocess
import sys

import pytest
import zstandard

from kledger import Client
from kledger_domain.kernelbench.builtin import sample_bundles
from kledger_domain.manifests.fields import timestamp_of
from tests.app.importers.checkouts import NAMES, TIMING_FILE, make_checkout, module
from tests.app.importers.ledgers import counts, held, held_digests, imported
from tests.app.importers.reading import PAGES, digests, lines, samples, write
from tests.asking import position, refused, run_of
from tests.claims import claim
from tests.commands import COMMAND, eventually, kledger, kledger_json
from tests.docs_examples import run_shell_blocks
from tests.runners import new_token
from tests.servers import served
from tests.shared_data import ROOT, data_path

pytestmark = pytest.mark.sqlite_in_ci

STORED = "digest comparisonKey rank publishedAt manifest(artifacts: true)"


@pytest.fixture
def sqlite(tmp_path):
    return tmp_path / "ledger.db"


def test_the_five_pages_get_kernelindexs_digests_keys_and_ranks(db):
    expected = json.loads(data_path("records", "expected.json").read_text())
    pages = [data_path("records", name) for name in expected]
    assert counts(kledger_json("import", *pages, "--db", db)) == (5, 0, 0, 0)
    with Client(db) as client:
        for page in expected.values():
            run = run_of(client, page["externalId"], "digest comparisonKey primaryNs")
            assert list(run.values()) == [page["digest"], page["comparisonKey"], page["meanNs"]]
        client.ingest(sample_bundles())
        ranks = {name: client.run(page["digest"]).rank for name, page in expected.items()}
        assert ranks == {name: page["rank"] for name, page in expected.items()}
        assert sorted(ranks.values()) == [1, 1, 2, 2, 2]
        before = position(client)
        assert counts(imported(client, *pages)) == (0, 5, 0, 0)
        assert position(client) == before


def test_the_lstm_page_shows_as_it_does_on_kernelindex(sqlite):
    with Client(sqlite) as client:
        imported(client, PAGES / "lstm.txt")
        (digest,) = held_digests(client)
    shown = kledger("show", digest, "--db", sqlite).stdout.lower()
    for words in ("29.4 ms ±0.08", "mean of 100", "reported", "not re-observed recently"):
        assert words in shown


def test_the_valid_examples_are_kept_and_each_invalid_one_has_its_own_reason(sqlite):
    done = kledger("import", data_path("kernelindex", "examples"), "--db", sqlite, check=False)
    assert done.returncode == 1
    assert "7 definitions added" in done.stdout and "1 run added" in done.stdout
    reasons = {
        "ambiguous-duration": "spec.timing.latencyNs.median: ",
        "bad-digest": "is not a digest",
        "duplicate-key": '"name" is repeated',
        "unknown-field": "spec.popularity: Unknown field",
    }
    for line, (name, reason) in zip(done.stderr.splitlines(), reasons.items(), strict=True):
        assert f"{name}.yaml" in line and reason in line


def test_a_bundle_that_the_ledger_refuses_is_named_by_line_and_field(db, tmp_path):
    bundles = samples(4)
    bundles[1]["run"]["spec"]["timing"]["latencyNs"]["mean"] = "21,7 ms"
    bundles[2]["protocol"]["spec"]["harness"]["name"] = "another"
    file = write(tmp_path / "runs.jsonl", lines(bundles))
    with Client(db) as client:
        report = imported(client, file)
        assert held_digests(client) == digests(bundles[::3])
    assert counts(report) == (2, 0, 0, 2)
    assert [(p["where"], p["reason"].split(":")[0]) for p in report["problems"]] == [
        (f"{file}:2", "run.spec.timing.latencyNs.mean"),
        (f"{file}:3", "run.spec.protocolDigest"),
    ]


def test_standard_input_may_be_compressed_utf_16(sqlite):
    packed = gzip.compress(lines(samples(2)).replace("\n", "\r\n").encode("utf-16"))
    assert counts(kledger_json("import", "-", "--db", sqlite, stdin=packed)) == (2, 0, 0, 0)


def test_a_dry_run_reports_what_an_import_does_and_leaves_no_ledger(sqlite, tmp_path):
    checkout = make_checkout(tmp_path / "checkout")
    write(checkout / "KernelBench" / "level1" / NAMES[0], module(10**12))
    foreseen = kledger_json("import", checkout, "--dry-run", "--db", sqlite)
    assert not sqlite.exists()
    assert foreseen["findings"] == {"FASTER_THAN_HARDWARE": 1, "SOURCE_CHANGED_SINCE_MEASURED": 1}
    with Client(sqlite) as client:
        assert imported(client, checkout, dry_run=True) == foreseen and position(client) == 0
        assert imported(client, checkout) == foreseen | {"dryRun": False}


def test_flags_describe_a_lone_timing_file(sqlite, tmp_path):
    checkout = make_checkout(tmp_path / "checkout", with_git=False)
    lone = write(tmp_path / "Times É.JSON", (checkout / TIMING_FILE).read_text())
    flags = ["--problems", checkout, "--name", "lab-a", "--mode", "inductor", "--db", sqlite]
    assert kledger("import", lone, *flags, "--observed-at", "1/2/26", check=False).returncode == 2
    kledger("import", lone, *flags, "--observed-at", "2026-02-01T02:00-08:00")
    with Client(sqlite) as client:
        run = client.run(f"lab-a/torch-compile-inductor/level1/{NAMES[0]}")
    assert timestamp_of(run.observed_at) == "2026-02-01T10:00:00.000Z"


def test_a_server_takes_from_each_role_what_it_may_bring(new_db, tmp_path):
    bundles = samples(3)
    for number, bundle in enumerate(bundles):
        bundle["provenance"] = {"aliases": [f"lab-{number}"], "publishedAt": "2026-04-01T00:00:00Z"}
    file, db = write(tmp_path / "runs.jsonl", lines(bundles)), new_db()
    with Client(db) as operator:
        tokens = [new_token(operator, role.lower(), role) for role in ("CONTRIBUTOR", "MAINTAINER")]
    # The importer's batches must shrink to fit a server's own limits.
    with (
        served(db, env={"KLEDGER_MAX_BUNDLES": 2}) as server,
        Client(url=server.url) as stranger,
        Client(url=server.url, token=tokens[0]) as contributor,
        Client(url=server.url, token=tokens[1]) as maintainer,
        Client(new_db()) as direct,
    ):
        with refused("UNAUTHENTICATED"):
            imported(stranger, file)
        with refused("FORBIDDEN"):
            imported(contributor, file, approve=True)
        assert held_digests(stranger) == []

        report = kledger_json("import", file, "--url", server.url, "--token", tokens[0])
        assert counts(report) == (3, 0, 0, 0) and "only a maintainer" in report["notes"][0]
        wanted = {"ingestedBy": "contributor", "aliases": []}
        assert held(stranger, "ingestedBy aliases") == [wanted] * 3

        assert counts(imported(maintainer, file)) == (0, 3, 0, 0)
        imported(direct, file)
        assert held(stranger, STORED) == held(direct, STORED)
        assert stranger.run("lab-1").digest == digests(bundles)[1]


@pytest.mark.parametrize(("stop", "says"), [(signal.SIGKILL, ""), (signal.SIGINT, "repeat the")])
def test_an_interrupted_import_is_finished_by_repeating_it(sqlite, tmp_path, stop, says):
    first = claim(files=False)
    bundles = [
        first | {"run": first["run"] | {"spec": first["run"]["spec"] | {"observedAt": when}}}
        for when in (f"2026-03-05T08:00:00.{number:03}Z" for number in range(450))
    ]
    file = write(tmp_path / "runs.jsonl", lines(bundles))
    with (
        Client(sqlite) as client,
        subprocess.Popen(
            [*COMMAND, "import", "-", "--db", sqlite],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as importer,
    ):
        importer.stdin.write(file.read_bytes())
        importer.stdin.flush()
        kept = len(eventually(lambda: held_digests(client)))
        importer.send_signal(stop)
        assert says in importer.stderr.read().decode() and importer.wait() != 0
        assert kept < 450 and counts(imported(client, file)) == (450 - kept, kept, 0, 0)
        assert held_digests(client) == digests(bundles)


# A process inherits the peak of the one that forks it, so a small one stands between.
PEAK_MEMORY = """import resource, subprocess, sys
subprocess.run(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024, file=sys.stderr)"""


@pytest.mark.skipif(sys.platform != "linux", reason="the peak's unit is Linux's")
def test_bombs_are_refused_in_bounded_memory(sqlite, tmp_path):
    aliases = "".join(f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * 9)}]\n" for n in range(10))
    bombs = {
        "blank.zst": (zstandard.compress(b" " * 2**24) * 512, "limit"),
        "digits.gz": (gzip.compress(b"0" * 2**24) * 512, "limit"),
        "deep.json": ('{"run":' * 200_000, "KLEDGER_MAX_NESTING"),
        "deep.yaml": ("kind: " + "[" * 200_000, "KLEDGER_MAX_NESTING"),
        "wide.json": ('{"run": [' + "[]," * 9_000_000 + "[]]}", "too many values"),
        "aliases.yaml": (f"kind: &k0 [a, a]\n{aliases}", "limit"),
    }
    paths = [write(tmp_path / name, content) for name, (content, _) in bombs.items()]
    checkout = make_checkout(tmp_path / "checkout", with_git=False)
    write(checkout / "KernelBench" / "level1" / NAMES[0], module("9**9**9"))
    command = [*COMMAND, "import", *paths, checkout, "--db", sqlite, "--json"]
    done = subprocess.run([sys.executable, "-c", PEAK_MEMORY, *command], capture_output=True)
    report = json.loads(done.stdout)
    for name, (_, cause) in (bombs | {NAMES[0]: (None, "without running")}).items():
        assert any(name in p["where"] and cause in p["reason"] for p in report["problems"]), name
    assert report["added"] == 2 and int(done.stderr) < 500


def test_the_manuals_examples_run(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = run_shell_blocks("docs/importing.md", tmp_path)
    assert "5 runs added" in printed and " 0 rejected" in printed
