"""Ledgers for the site to show, served in this process."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime

import httpx
from playwright.sync_api import expect

from kledger.ledger import Ledger
from kledger.server.running import address_of, listen, serving
from kledger.settings import Settings
from kledger_domain.api_calls import mutation
from kledger_domain.bundles import Artifact
from kledger_domain.functions.revisions import Revision
from kledger_domain.kernelbench.builtin import sample_bundles
from kledger_domain.kernelbench.definitions import (
    Input,
    KernelBenchProblem,
    ModuleFile,
    ProblemShape,
)
from tests.app.importers.checkouts import module, timing
from tests.app.importers.ledgers import imported
from tests.app.importers.reading import write
from tests.claims import MS, claim, digest_of
from tests.e2e.site.markup import Page
from tests.histories import run_at
from tests.runners import Runner, client_on, new_token

LAYERNORM = "H100_Modal/torch/level1/40_LayerNorm.py"
GRU = "H100_Modal/torch/level3/39_GRU.py"
LSTM = "H100_PCIe_LambdaLabs/torch/level3/35_LSTM.py"
MARKUP = """</textarea></pre></title>"'><img src=x onerror=alert(1) class=injected>"""


class Site:
    def __init__(self, ledger, url, http):
        self.ledger, self.url, self.http = ledger, url, http
        self.client = client_on(ledger)

    def get(self, address, status=200):
        response = self.http.get(address)
        assert response.status_code == status, response.text
        return Page(response)

    def post(self, address, **fields):
        return self.http.post(address, data=fields)

    def path(self, ref):
        return f"/runs/{self.client.run(ref).id}"

    def add(self, *bundles, approve=True):
        """The address of the first."""
        added = self.client.ingest(bundles, approve=approve)
        assert not added.user_errors
        return f"{self.url}/runs/{added.runs[0].id}"

    def sign_in(self, page, name, role="CONTRIBUTOR"):
        """Sign a browser in as a new principal, and return that one's client."""
        token = new_token(self.client, name, role)
        page.request.post(f"{self.url}/sign-in", form={"token": token}, max_redirects=0)
        return client_on(self.ledger, token)

    def change(self, name, /, **given):
        return self.client.mutate(mutation(name, "__typename"), {"input": given})


def reader(url):
    return httpx.Client(
        base_url=url, headers={"accept": "text/html"}, follow_redirects=True, trust_env=False
    )


@contextmanager
def served_site(db, private=False, **settings):
    ledger = Ledger.open(str(db), Settings(**settings))
    try:
        with listen("127.0.0.1", 0) as listener, serving(ledger, listener, private=private):
            url = address_of(listener)
            with reader(url) as http:
                yield Site(ledger, url, http)
    finally:
        ledger.close()


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def own(name, ns=MS, group=None, **options):
    """A claim about a problem of its own, or about that of the claim called `group`."""
    return claim(name, ns, source=f"# {group or name}\n", **options)


def sized(rows, ns):
    """One of a problem's workloads."""
    bundle = claim(f"rows-{rows}", ns, files=False)
    shape = ProblemShape((Input("x", ("rows", 8)),), {"rows": rows})
    problem = KernelBenchProblem(1, ModuleFile.of("Row_Sum.py", b"# rows"), shape, None)
    bundle["run"]["spec"]["workloadDigest"] = digest_of(problem.workload)
    return bundle | {"operation": problem.operation, "workload": problem.workload}


def history():
    """A function at eight commits, of which the sixth doubles its time, and a ninth that fails."""
    made = datetime(2026, 1, 1, tzinfo=UTC)
    return [
        run_at(
            Revision("https://example.com/lib", f"{n}" * 40, made, n, f"{n} {MARKUP}", False),
            MS * (1 + (n >= 6)),
            shape=(5, 5),
            observed_at=f"2026-03-0{n}T08:00:00.000Z",
            **({"status": "compile_error", "timing": None} if n == 9 else {}),
        )
        for n in range(1, 10)
    ]


def add_evaluation(client, folder):
    for number in (1, 2):
        write(folder / "KernelBench" / "level1" / f"{number}_ReLU.py", module(number))
    stats = timing(2.0)
    result = {"sample_id": 0, "compiled": True, "correctness": True, "runtime": 2.0}
    result |= {"runtime_stats": stats, "metadata": {"hardware": stats["hardware"]}}
    write(folder / "runs" / "model" / "generation_config.yaml", "level: 1\n")
    imported(client, write(folder / "runs/model/eval_results.json", json.dumps({"1": [result]})))


def add_markup(site):
    """A run with markup wherever its submitter may write."""
    bundle = claim("marked", shape=(3, 3), source=f"# {MARKUP}\n")
    for role in ("run", "operation", "implementation", "protocol", "environment"):
        bundle[role]["metadata"] |= {"title": MARKUP, "description": MARKUP}
    bundle["artifacts"].append(Artifact.of("log.html", "text/html", MARKUP.encode()).document())
    source = {"name": MARKUP, "attribution": MARKUP, "url": "javascript:alert(1)"}
    findings = [{"code": "ODD", "message": MARKUP}]
    site.client.ingest([bundle | {"provenance": {"source": source, "findings": findings}}])
    site.client.attest("marked", "REPRODUCED", MARKUP, environment_summary=MARKUP)
    site.client.attest("marked", "REPRODUCED", "See", evidence_url='https://example.com/"><b>')
    site.change("reportIssue", run="marked", category="OTHER", body=MARKUP)
    site.change("retractRun", run="marked", reason=MARKUP)


def fill(site, folder):
    """Something for every part of every page."""
    client = site.client
    crowd = [
        claim(f"entry-{n}", 2 * MS - n * 5000, kernel=f"# {n}", interval=(MS // 2, 2 * MS))
        for n in range(260)
    ]
    scaled = [sized(rows, 10_000 + 100 * rows) for rows in (512, 1, 64, 4096, 8)]
    failed = claim("failed", shape=(1, 1), status="timeout", timing=None)
    assert not client.ingest([*sample_bundles(), *crowd, *scaled, *history(), failed]).user_errors
    runner = Runner.on(site.ledger, "lab-a")
    for ref, times in ((LAYERNORM, [8 * MS, 8_200_000, 8_400_000]), (GRU, 60 * MS)):
        client.request_rerun(ref)
        runner.complete(times)
    client.request_rerun(LSTM)
    runner.heartbeat()
    add_evaluation(client, folder)
    add_markup(site)


def every_page(site):
    """One address for each template, and each of its larger variations."""
    run = site.client.query(
        """{ crowd: run(ref: "entry-1") { operation { problemId } comparisonGroup { id } }
             marked: run(ref: "marked") { operation { problemId } artifacts { digest } }
             last: run(ref: "8888888") { operation { problemId } comparisonGroup { id } }
             position }"""
    )
    result = site.client.query("{ reruns { nodes { result { id } } } }")["reruns"]["nodes"][0]
    trends = f"/trends/{run['last']['operation']['problemId']}"
    return [
        *("/", "/runs", "/search?q=layrnorm", "/problems", "/queue", "/events", "/scores"),
        *("/scores/model", "/graphql", "/schema", "/schema/Run", "/sign-in", "/problems/Row Sum"),
        *("/scores?evaluation=model", "/approvals"),
        *("/problems?q=row+sum&empty=true", "/issues", f"{site.path('marked')}/source"),
        *map(site.path, (LAYERNORM, "failed", "marked", result["result"]["id"])),
        f"{site.path(GRU)}?asOf={run['position'] - 1}",
        f"/problems/{run['crowd']['operation']['problemId']}",
        f"/problems/{run['marked']['operation']['problemId']}",
        f"/groups/{run['crowd']['comparisonGroup']['id']}",
        f"/files/{run['marked']['artifacts'][-1]['digest']}",
        *(trends, f"{trends}?group={run['last']['comparisonGroup']['id']}"),
        "/compare?run=entry-1&run=entry-2&run=marked",
    ]
