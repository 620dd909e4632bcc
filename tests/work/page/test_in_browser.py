"""The page in a real Chromium, which has no network."""

import json
import re

import pytest
from playwright.sync_api import expect

from agentvm import files
from agentvm.errors import UnreachableError
from agentvm.work.runs import record
from agentvm.work.runs.record import Artifact, Contact, Hosts
from tests.support.page.browser import CHROMIUM, sealed_browser
from tests.support.page.night import add_night
from tests.support.page.store import Store, called, said

pytestmark = [pytest.mark.system, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]

PHONE = {"width": 320, "height": 640}
MARKUP = (
    "\"'></title></pre></code></script></svg><img src=x onerror=alert(1)><script>alert(2)</script>"
    "<a href=//127.0.0.1:9><style>*{display:none}</style><meta http-equiv=refresh content=0>{{7*7}}&lt;<!--"
)
HIDDEN = "\u202e\u2066\u200b\x1b\r\x85\u2028\u3164\U000e0041"
HOSTILE = MARKUP + HIDDEN + "W" * 300
OPEN_EVERYTHING = "document.querySelectorAll('details').forEach(fold => fold.open = true)"
# The lowest contrast, by WCAG's formula, between any visible text and what is behind it.
LOWEST_CONTRAST = """() => {
    const light = color => color.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
        .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
    const own = e => getComputedStyle(e).backgroundColor;
    const behind = e => own(e) === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : own(e);
    const hasText = e => [...e.childNodes].some(node => node.nodeType === Node.TEXT_NODE && node.data.trim());
    return Math.min(...[...document.querySelectorAll("body *")].filter(hasText)
        .map(e => light(getComputedStyle(e).color) / light(behind(e))).map(ratio => Math.max(ratio, 1 / ratio)));
}"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with sealed_browser(tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    add_night(store := Store(tmp_path_factory.mktemp("night")))
    return store.page()


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A page with hostile text wherever a record can hold text, even where collecting would have cleaned it."""
    store = Store(tmp_path_factory.mktemp("hostile"))
    contacts = [Contact(name=HOSTILE, verdict=HOSTILE, count=1, first=1, allow=allow) for allow in (None, MARKUP)]
    store.add(
        *("bad", HOSTILE),
        answer=HOSTILE,
        detail=HOSTILE,
        notes=[HOSTILE],
        model=HOSTILE,
        granted=[HOSTILE],
        pull_request="javascript:alert(3)",
        after={f".github/{MARKUP.replace('//', '')}{HIDDEN}": f"{HOSTILE}\n"},
        events=[said(HOSTILE + "\0\ud800", 1), *called(HOSTILE, HOSTILE, HOSTILE, 2)],
        hosts=Hosts(reached=contacts[:1], denied=contacts),
        tests=record.Tests(outcome="failed", detail=HOSTILE, changed=[HOSTILE]),
        artifacts=[Artifact(path=HOSTILE, size=1)],
    )
    for log in (store.records.log("bad"), store.records.test_log("bad")):
        files.write(log, HOSTILE.encode() + b"\xff")
    store.collection.silent["agent"] = UnreachableError(HOSTILE, HOSTILE)
    return store.page()


@pytest.fixture
def visit(browser):
    """Opens a page. `page.requests` gets each URL that it asks for, and `page.complaints` each error and dialog."""
    contexts = []

    def open_page(path, anchor="", **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.requests, page.complaints = [], []
        page.on("request", lambda request: page.requests.append(request.url))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("pageerror", lambda error: page.complaints.append(error.message))
        page.on("dialog", lambda dialog: (page.complaints.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri() + anchor)
        return page

    yield open_page
    for context in contexts:
        context.close()


def shown_run(page):
    return page.locator("article:visible").get_attribute("id").removeprefix("run-")


def test_the_night_is_listed_by_what_it_needs_and_the_first_run_is_shown_whole(visit, night):
    page = visit(night)
    assert page.locator("h1").inner_text() == "6 runs $17.49"
    assert page.locator("#list h2").all_text_contents() == ["Ready to review", "Needs you", "Nothing to do"]
    shown = page.locator("article:visible").inner_text()
    for words in ("done", "$1.84", "The test was right", "telemetry.example.com", "Passed", "pool.map", "runs merge"):
        assert words in shown
    assert page.complaints == []


@pytest.mark.parametrize("has_policy", [True, False])
def test_hostile_text_runs_nothing_and_fetches_nothing_even_without_the_policy(visit, hostile, has_policy):
    page = visit(hostile, bypass_csp=not has_policy)
    page.evaluate(OPEN_EVERYTHING)
    assert page.locator("body :is(img, script, style, meta, [onerror], [style], a:not([href^='#']))").count() == 0
    assert page.complaints == []
    assert page.requests == [hostile.as_uri()]


def test_hostile_text_is_shown_as_it_was_written_with_hidden_characters_spelled_out(visit, hostile):
    page = visit(hostile)
    page.evaluate(OPEN_EVERYTHING)
    spelled = MARKUP + r"\u202e\u2066\u200b\x1b\r\x85\u2028\u3164\U000e0041"
    for place in (".answer", ".reason", ".notes", ".words", ".call pre", ".address", ".log", "tr.added", "dl"):
        assert spelled in page.locator(place).first.inner_text(), place
    assert "<img src=x" in page.locator(".file > summary").inner_text()
    assert page.locator(".file .badge").inner_text() == "CI"
    assert set(page.content()) & set(HIDDEN + "\0") == set()


def test_the_policy_stops_what_escaping_might_one_day_miss(visit, night, tmp_path):
    files.write(tmp_path / "other.js", "document.title = 'fetched'")
    injected = "<script>window.ran = true</script><script src=other.js></script><style>h1 {display: none}</style>"
    files.write(broken := tmp_path / "broken.html", night.read_text().replace("</body>", f"{injected}</body>"))
    for is_enforced in (False, True):  # The first is the control: with no policy, all three take effect.
        page = visit(broken, bypass_csp=not is_enforced)
        assert page.evaluate("window.ran") is (None if is_enforced else True)
        assert (page.title() != "fetched") is is_enforced
        assert page.locator("h1").is_visible() is is_enforced


def test_keys_move_between_runs_and_sections_and_copy_the_next_command(visit, night):
    page = visit(night, permissions=["clipboard-read", "clipboard-write"])
    page.keyboard.type("kjjjjk")
    assert shown_run(page) == "91d5aa"
    page.keyboard.type("4")
    expect(page.locator("#run-91d5aa-diff")).to_be_focused()
    expect(page.locator("#run-91d5aa-diff h3")).to_be_in_viewport()
    page.keyboard.type("ke")
    expect(page.locator("#run-e41c9d .steps ol")).to_be_visible()
    page.keyboard.type("c")
    expect(page.get_by_role("status")).to_contain_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "agentvm runs merge --stack home e41c9d"
    page.go_back()
    expect(page.locator("#run-91d5aa")).to_be_visible()
    assert page.complaints == []


def test_tab_and_enter_lead_from_the_list_to_a_copied_command(visit, night):
    page = visit(night)
    for key in ("u", "Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_have_text("Copied: agentvm runs diff --stack home b27e04")


def test_a_phone_shows_the_list_and_then_one_run(visit, night):
    page = visit(night, viewport=PHONE, has_touch=True)
    expect(page.locator("article:visible")).to_have_count(0)
    page.locator("#list").get_by_text("Upgrade the site").tap()
    assert shown_run(page) == "c8f310"
    expect(page.locator("#list")).to_be_hidden()
    page.get_by_role("link", name="All runs").tap()
    expect(page.locator("#list")).to_be_visible()


@pytest.mark.parametrize("anchor", ["", "#run-bad"])
@pytest.mark.parametrize("width", [320, 900])
def test_nothing_is_wider_than_the_window(visit, hostile, anchor, width):
    page = visit(hostile, anchor, viewport={"width": width, "height": 640})
    page.evaluate(OPEN_EVERYTHING)
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_is_legible_in_both_schemes(visit, night, scheme):
    page = visit(night, color_scheme=scheme)
    red = int(re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 128) == (scheme == "dark")
    assert page.evaluate(LOWEST_CONTRAST) >= 4.5


def test_without_scripts_every_run_is_shown(visit, night):
    assert visit(night, java_script_enabled=False).locator("article:visible").count() == 6


def test_a_64_mib_transcript_shows_its_last_step(visit, store):
    store.add("big")
    with store.records.transcript("big").open("w") as transcript:
        while transcript.tell() < 64 << 20:
            transcript.writelines(json.dumps(event) + "\n" for event in called("Read", MARKUP, HOSTILE * 20))
        transcript.write(json.dumps(said("That was all.")))
    page = visit(store.page())
    page.keyboard.type("e")
    expect(page.locator(".steps li").last).to_have_text("That was all.")
    expect(page.locator(".steps .gap")).to_be_visible()
