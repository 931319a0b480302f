from hypothesis import given
from hypothesis import strategies as st

from kledger.web.charts import histogram, size_scale, time_scale
from tests.asking import run_of
from tests.e2e.site.sites import history

TIMES = st.one_of(st.integers(0, 2**53), st.integers(0, 2000))


@given(st.lists(TIMES, min_size=1, max_size=5), st.sampled_from([time_scale, size_scale]))
def test_an_axis_spans_its_values_with_a_few_evenly_spaced_ticks(values, make):
    scale = make(values)
    assert scale.values[0] <= min(values) * (1 + 1e-8) and max(values) <= scale.values[-1] * (
        1 + 1e-8
    )
    steps = len(scale.ticks) - 1
    assert 1 <= steps <= 5
    assert all(abs(tick.at - 100 * n / steps) < 0.02 for n, tick in enumerate(scale.ticks))
    assert len(set(scale.labels)) == steps + 1


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=3))
def test_any_figure_that_a_manifest_can_hold_has_a_place(values):
    assert all(0 <= time_scale(values).at(value) <= 100 for value in values)


@given(st.lists(st.lists(st.integers(1, 10**9), min_size=1, max_size=20), min_size=1, max_size=8))
def test_a_histogram_draws_or_counts_every_sample(processes):
    drawn = histogram(processes, processes[0][0])
    heights = sum(block.height for block in drawn.blocks) * drawn.y.values[-1] / 100
    assert round(heights) + len(drawn.beyond) == sum(map(len, processes))
    assert len(drawn.beyond) <= drawn.samples / 10


def test_a_run_leads_to_its_trend_which_marks_the_shift_and_names_both_commits(showcase):
    (link,) = (to for to in showcase.get("/runs/8888888").links if to.startswith("/trends/"))
    page = showcase.get(link)
    assert "2.00× slower 1.00 ms to 2.00 ms Between 5555555 5 <" in page.text
    assert "> and 6666666 6 <" in page.text
    assert "Failed at 9999999 9 <" in page.text
    (band,) = page.all("rect", class_="shift slower")
    lefts = [point["cx"] for point in page.all("circle")]
    assert (band["x"], len(lefts), len(page.all("line", class_="interval"))) == (lefts[4], 8, 8)
    assert "A trend needs ranked runs" in showcase.get("/trends/Row Sum").text


def test_a_trend_shows_its_only_point_and_then_a_change_that_is_not_confirmed(site):
    first, *_, doubled, failed = history()
    site.client.ingest([first, failed])
    problem = run_of(site.client, "1111111", "operation { problemId }")["operation"]["problemId"]
    address = f"/trends/{problem}"
    page = site.get(address)
    assert len(page.all("circle")) == 1 and "Failed at 9999999" in page.text
    site.client.ingest([doubled])
    page = site.get(address)
    assert "Not confirmed 2.00× slower, 1.00 ms to 2.00 ms" in page.text
    assert not page.all("rect", class_="shift slower")
