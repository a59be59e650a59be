"""What the page shows on a phone, on a laptop and on paper, and the words that it uses."""

import functools
import json

import numpy as np
import pytest
from scipy import ndimage

from stepprof import analyze
from stepprof.analysis.comparison import compare_reports
from stepprof.analysis.findings.finding import Finding
from stepprof.recording.frames import Frame
from stepprof.recording.model import PROFILER_MARKS, CallSite, Timeline, Total
from stepprof.render.comparison import render_text
from stepprof.render.html import comparison_to_html, to_html
from tests.views.pages import drag, find_text, painted, point_at
from tests.views.samples import compare_on, make_timeline, report_on

GUILTY = "loss.item()"
LONG_LINE = f"history.append(dict(epoch=epoch, {'rate=scheduler.get_last_lr()[0], ' * 6}{GUILTY}))"


@functools.cache
def wordy_page(file="experiments/segmentation/training_loop.py"):
    timeline = make_timeline()
    stack = (timeline.stacks[1][0], Frame(file, 2519, "log_the_metrics", source=LONG_LINE))
    timeline.stacks[1] = stack
    timeline.call_sites[1] = CallSite("aten::item", "host_sync", "cuda", stack, shapes="[64, 3]")
    timeline.calls["count"], timeline.calls["bytes"] = 12_345, 4e6
    timeline.totals = {"op": {f"op_{n}": Total(1, 1 / n) for n in range(1, 31)}}
    return to_html(report_on(timeline))


def all_show(page, within, text):
    return {each["shows"] for each in find_text(page, within, text)} == {True}


def test_an_op_table_shows_every_column_at_any_width(show):
    page = show(wordy_page(), on="phone")
    for width in (390, 320, 640, 880, 900):
        page.set_viewport_size({"width": width, "height": 844})
        for text in ("12,345", "0.20", "4.0 MB", "host sync", "training_loop.py:2519", "ms/step"):
            assert all_show(page, ".ops", text), (width, text)
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_line_number_stays_in_one_piece(show):
    page = show(wordy_page("a_folder/" + "a_file_with_a_long_name_" * 2 + ".py"), on="phone")
    for width in range(300, 480, 7):
        page.set_viewport_size({"width": width, "height": 844})
        found = find_text(page, "#verdict, #evidence, .ops", ".py:2519")
        assert len(found) >= 4
        assert all(each == {"lines": 1, "shows": True} for each in found), width


@pytest.mark.parametrize("device", ["phone", "laptop"])
def test_the_guilty_call_shows_at_the_end_of_a_long_line(show, device):
    page = show(wordy_page(), on=device)
    for part in ("#verdict", "#evidence", "#flames h3:first-child + .flame", ".ops"):
        assert all_show(page, part, GUILTY), part


def test_a_long_table_unfolds_and_sorts_all_of_its_rows(show):
    page = show(wordy_page())
    page.click("#totals summary")
    names = page.locator("#totals td.name:visible")
    assert names.count() == 10
    page.click("#totals th:has-text('name')", click_count=2)
    assert names.first.inner_text() == "op_30"
    page.click("text=Show all 30")
    assert names.count() == 30


def test_the_theme_outlasts_a_reload(show):
    page = show(wordy_page())
    for scheme in ("dark", "light dark"):
        page.click("#theme")
        page.reload()
        page.wait_for_selector("html.ready")
        assert page.evaluate("getComputedStyle(document.body).colorScheme") == scheme


@pytest.mark.parametrize("dark_by", ["system", "button"])
def test_a_dark_page_prints_whole_and_in_the_light_colours(show, dark_by):
    pdfium = pytest.importorskip("pypdfium2")
    page = show(wordy_page(), on="laptop")
    if dark_by == "system":
        page.emulate_media(color_scheme="dark")
    else:
        page.click("#theme")
    sheets = pdfium.PdfDocument(page.pdf(format="A4"))

    # Each of the 20 stalls is a dot in the light theme's red.
    plot = next(sheet for sheet in sheets if "median" in sheet.get_textpage().get_text_range())
    red = (plot.render(scale=3, rev_byteorder=True).to_numpy() == (0xD6, 0x40, 0x2B)).all(axis=2)
    marks = [red[box] for box in ndimage.find_objects(ndimage.label(red)[0])]
    dots = [mark for mark in marks if 12 <= min(mark.shape) <= max(mark.shape) <= 18]
    assert len(dots) == 20
    headline = sheets[0].render(scale=2).to_numpy()[90:150, :, :3]
    assert np.median(headline) == 255 and headline.max(axis=2).min() < 60
    assert "op_30" in "".join(sheet.get_textpage().get_text_range() for sheet in sheets)

    page.wait_for_function("() => plots.every((plot) => plot.width > 1000)")
    assert page.evaluate("colour('c0')") == "rgb(255, 122, 99)"


def write_log(folder, *attempts, slow=()):
    """`slow` counts the log's rows."""
    numbers = [number for attempt in attempts for number in attempt]
    seconds = 0.2 * np.random.default_rng(0).lognormal(0, 0.01, len(numbers))
    seconds[list(slow)] = 2.0
    rows = [f"{number},{time:.4f}" for number, time in zip(numbers, seconds, strict=True)]
    (folder / "log.csv").write_text("\n".join(["step,step_time_s", *rows]))
    return folder / "log.csv"


def axis_of(page):
    """The labels of the step plot's axis and of its restarts, from left to right, as drawn."""
    return page.evaluate(
        """async () => {
            const [plot, drawn] = [plots[0], []];
            plot.ctx.fillText = (text, x) => x >= plot.bbox.left && drawn.push([x, text]);
            plot.refresh();
            await new Promise(requestAnimationFrame);
            delete plot.ctx.fillText;
            return drawn.sort(([a], [b]) => a - b).map(([, text]) => text);
        }"""
    )


def test_restarts_are_marked_and_each_attempt_has_round_numbers(show, tmp_path):
    log = write_log(tmp_path, range(133), range(107, 260), range(90))
    page = show(to_html(analyze(log)))
    assert axis_of(page) == [
        *("0", "50", "100", "restart"),
        *("107", "150", "200", "restart"),
        *("0", "50"),
    ]
    assert "step numbers start again" in page.inner_text("#step-legend")
    page.mouse.move(*point_at(page, "#step-plot", 133 + 43, 0.2))
    assert "after restart 1" in page.inner_text("#tip")
    drag(page, "#step-plot", 150, 250, 0.1)
    assert "restart" not in axis_of(page)


def test_a_step_number_in_two_findings_marks_a_step_for_each(show, tmp_path):
    report = analyze(write_log(tmp_path, range(100), range(100), slow=[49, 120, 149]))
    report.findings = [
        Finding("sporadic", "checkpoint", [20, 49], 3.6, "", ""),
        Finding("sporadic", "gc", [49], 1.8, "", ""),
    ]
    page = show(to_html(report))
    for position, colour in ((49, "c1"), (120, "c0"), (149, "c0")):
        assert painted(page, "#step-plot", position, 2.0, colour)


def test_no_line_is_drawn_over_steps_that_a_log_lacks(show, tmp_path):
    page = show(to_html(analyze(write_log(tmp_path, range(0, 1000, 10), range(3000, 4000, 10)))))
    inked = """(x) => {
        const { ctx, bbox } = plots[0];
        const copy = new OffscreenCanvas(1, bbox.height).getContext("2d");
        copy.drawImage(ctx.canvas, -Math.round(plots[0].valToPos(x, "x", true)), -bbox.top);
        const { data } = copy.getImageData(0, 0, 1, bbox.height);
        return data.some((red, at) => at % 4 === 0 && red < 150 && data[at + 3] > 0);
    }"""
    assert [page.evaluate(inked, step) for step in (505, 2000, 3505)] == [True, False, True]


def test_a_comparison_plots_only_the_steps_that_it_counts(show):
    seconds = np.array([0.1] * 9 + [3.0])
    before = Timeline.from_durations(2 * seconds[:-1])
    page = show(compare_on(before, Timeline.from_durations(seconds, step_source=PROFILER_MARKS)))
    assert "The last step is left out" in page.inner_text("#notes")
    assert page.evaluate("[...plots[0].data[0]]") == list(range(9))
    assert page.evaluate("plots[0].scales.y.max") < 0.3


def test_a_comparison_names_causes_in_words(show):
    before, after = make_timeline(), make_timeline(52, period=0)
    before.call_sites[0] = CallSite("item", "host_sync", "cuda")
    sides = [report_on(before)], [report_on(after)]
    site = Frame("a_loader_with_a_long_name.py", 27, "train")
    sides[0][0].findings.append(Finding("every_step", "data_wait", [], 1.0, "", "", site=site))
    comparison = compare_reports(*sides)
    page = show(comparison_to_html(comparison, *sides), on="phone")
    for text in (page.inner_text("#changes"), render_text(comparison)):
        for words in ("garbage collection", "waiting for data", "item (host sync)", "name.py:27"):
            assert words in text
        assert not {"gc,", "data_wait,", "user_code,", "(host_sync)"} & set(text.split())
    assert all_show(page, "#changes", "name.py:27")


def test_the_notes_count_a_sync_that_made_no_call_to_synchronize(show, tmp_path):
    def event(category, name, start, length, **args):
        where = {"pid": 0, "tid": 7} if category == "gpu_memcpy" else {"pid": 1, "tid": 1}
        return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": length, **where} | {
            "args": args
        }

    events = []
    for step in range(3):
        start, link = 10_000 * (step + 1), {"correlation": step + 1}
        events += [
            event("user_annotation", f"ProfilerStep#{step}", start, 10_000),
            event("cpu_op", "aten::item", start + 100, 500),
            event("cuda_runtime", "cudaMemcpyAsync", start + 200, 300, **link),
            event("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", start + 400, 5, **link),
        ]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    page = show(to_html(analyze(tmp_path / "trace.json")))
    assert "host sync" in page.inner_text(".ops")
    assert "at least 3 syncs" in page.inner_text("#notes")
