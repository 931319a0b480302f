import json
from datetime import UTC, datetime

from kledger_domain.functions.revisions import Revision
from tests.app.importers import test_cuda_l1 as cuda_l1
from tests.app.importers import test_liger as liger
from tests.app.importers.ledgers import held, imported
from tests.app.importers.reading import write
from tests.claims import MS
from tests.histories import run_at


def test_each_setting_of_a_liger_kernel_is_a_series_of_its_own(site, tmp_path):
    rows = [
        {"x_value": size, "extra_benchmark_config_str": json.dumps({"dtype": dtype})}
        for size in (1024, 2048)
        for dtype in ("torch.bfloat16", "torch.float32")
    ]
    rows += [row | liger.MEMORY for row in rows[::2]]
    imported(site.client, write(tmp_path / "liger.csv", liger.table(*rows)))
    text = site.http.get("/problems/rms_norm forward").text
    assert "Scaling with h" in text
    assert "· dtype = torch.bfloat16</li>" in text and "· dtype = torch.float32</li>" in text
    times, memory = text.split('id="groups"')[0].split('id="total-memory"')
    assert "<title>2048: 72.3 GB</title>" in memory and "GB" not in times
    assert 'id="memory"' not in text


def test_peak_memory_is_in_tables_on_the_runs_page_and_in_its_trend(site):
    made = datetime(2026, 1, 1, tzinfo=UTC)
    bundles = [
        run_at(
            Revision("urn:git:1", f"{n}" * 40, made, n, "Fuse", False),
            MS,
            peak=peak,
            observed_at=f"2026-03-0{n}T08:00:00Z",
        )
        for n, peak in enumerate((3_000_000_000, None, 0), 1)
    ]
    run = site.client.ingest(bundles).runs[0].id
    found = held(site.client, "id peakBytes comparisonGroup { id } operation { problemId }")[-3:]
    assert [one["peakBytes"] for one in found] == [3_000_000_000, None, 0]
    group, problem = found[0]["comparisonGroup"]["id"], found[0]["operation"]["problemId"]
    assert "<b>3 GB</b> of peak memory" in site.http.get(f"/runs/{run}").text
    for address in (
        f"/runs?operation={problem}",
        f"/groups/{group}",
        f"/trends/{problem}?group={group}",
    ):
        text = site.http.get(address).text
        assert ">Memory</th>" in text and 'memory">3 GB<' in text and 'memory">0 B<' in text
    assert "<title>1111111: 3 GB</title>" in text


def test_claims_without_times_are_ranked_and_charted_by_their_speedups(site, tmp_path):
    for name, score in (("slow", 1.5), ("fast", 3.0)):
        row = cuda_l1.row(custom_code=f"{cuda_l1.KERNEL}# {name}", score_default=score)
        imported(site.client, cuda_l1.release(tmp_path, row), card=cuda_l1.CARD, name=name)
    selection = "id rank headline speedupOverEager comparisonGroup { id } operation { problemId }"
    slow, fast = held(site.client, selection)[-2:]
    assert (slow["rank"], fast["rank"], fast["headline"]) == (2, 1, "3.00× speed-up")
    assert fast["speedupOverEager"] is None
    for address in (
        f"/runs/{fast['id']}",
        f"/groups/{fast['comparisonGroup']['id']}",
        f"/problems/{fast['operation']['problemId']}",
        f"/compare?run={fast['id']}&run={slow['id']}",
    ):
        assert "Higher is better" in site.http.get(address).text, address
