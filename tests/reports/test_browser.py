import shutil

import pytest

from metbench.reports.benchmark import write_benchmark_report

BROWSER = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser_page(full_report, tmp_path_factory):
    """The report, copied away from its other files and opened offline, and the errors logged."""
    api = pytest.importorskip("playwright.sync_api")
    copy = tmp_path_factory.mktemp("copy") / "report.html"
    shutil.copy(full_report / "report.html", copy)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page, errors = browser.new_page(offline=True), []
        page.on("pageerror", errors.append)
        page.on("console", errors.append)
        page.on("request", lambda request: request.url == copy.as_uri() or errors.append(request))
        page.goto(copy.as_uri())
        yield page, errors
        browser.close()


@pytest.fixture
def metabolites(browser_page):
    browser_page[0].reload()
    return browser_page[0].locator("section:has(h2:text-is('Metabolites')) .searchable")


def read_column(table, heading):
    index = table.locator("thead th").all_text_contents().index(heading)
    return table.locator(f"tbody td:nth-child({index + 1})").all_text_contents()


def test_report_needs_no_other_file_and_no_network(browser_page, full_report):
    page, errors = browser_page
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == len(list(full_report.glob("figures/*.png"))) > 10
    assert min(widths) > 0
    assert errors == []


def test_names_are_text_and_not_elements(browser_page, metabolites, special_names):
    page, _ = browser_page
    metabolites.get_by_role("button", name="Show more").click()
    assert set(read_column(metabolites, "Metabolite")) >= set(special_names)
    assert "A note on <script>." in page.locator(".notes").inner_text()
    assert page.locator("b, i, u").count() == 0


def test_search_reaches_every_row_and_needs_every_word(metabolites):
    metabolites.get_by_role("searchbox").fill("5'-amp")
    assert read_column(metabolites, "Metabolite") == ["5'-AMP"] * 2
    metabolites.get_by_role("searchbox").fill("5'-amp lung")
    assert read_column(metabolites, "Target") == ["lung"]


def test_columns_sort_as_numbers_with_missing_values_last(metabolites):
    metabolites.get_by_role("button", name="Show more").click()
    for descending in (True, False):
        metabolites.get_by_role("button", name="lasso").click()
        texts = read_column(metabolites, "lasso")
        assert texts[30:] == ["–"] * 30  # Its fit on one of the two targets failed.
        numbers = [float(text) for text in texts[:30]]
        assert numbers == sorted(numbers, reverse=descending)


def test_page_fits_a_narrow_viewport(browser_page):
    page, _ = browser_page
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_study_buttons_select_the_rows_of_one_study(browser_page, create_tables, tmp_path):
    tables = create_tables(studies=["one", '"two"'], targets=["lung"])
    write_benchmark_report(tables, [], tmp_path, figures=False)
    page = browser_page[0].context.browser.new_page(offline=True)
    page.goto((tmp_path / "report.html").as_uri())
    headings = page.locator("section:has(h2:text-is('Leaderboard')) .group:visible")
    assert headings.all_text_contents() == ["one: held_out"]
    page.get_by_role("button", name='"two"').click()
    assert headings.all_text_contents() == ['"two": held_out']
    page.get_by_role("button", name="all studies").click()
    assert headings.count() == 2
