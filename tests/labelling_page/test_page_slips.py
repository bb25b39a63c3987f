"""No slip of the hand on the page gives a wrong label, or loses a right one."""

import pytest

from tests.labelling_page.pages import (
    DOZEN,
    enter,
    marked_keys,
    press,
    saved_labels,
    start,
    turn_to,
)

pytestmark = pytest.mark.xdist_group("labelling")
GREEN = "#classes button:has-text('green')"
STORAGE_KEY = "JSON.parse(document.getElementById('content').textContent).key"


@pytest.fixture
def clock(page):
    """It stands still, so that a busy machine cannot pull two presses apart."""
    page.clock.install(time=0)
    page.clock.pause_at(60)
    return page.clock


def hold(page, key):
    for _ in range(4):
        page.keyboard.down(key)
    page.keyboard.up(key)


def middle(page, selector):
    box = page.locator(selector).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_double_click_labels_one_image(page, clock):
    asked = start(page)
    for button in (GREEN, "#accept", "#unknown"):
        page.dblclick(button)
        clock.run_for(1000)
    page.fill("#search", "bolt")
    page.dblclick("#add")
    page.keyboard.press("1")
    assert saved_labels(page) == ["green", asked[1]["guess"], "(unknown)", "bolt", "blue", ""]


def test_a_slow_double_click_and_an_uncounted_double_tap_label_one_image(page, clock):
    start(page, count=4)
    spot = middle(page, GREEN)
    page.mouse.click(*spot)
    clock.run_for(450)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    clock.run_for(1000)
    page.mouse.click(*spot)
    clock.run_for(150)
    page.mouse.click(spot[0] + 5, spot[1])
    assert saved_labels(page) == ["green", "green", "", ""]


def test_a_double_click_in_the_overview_labels_nothing(page):
    """The first click scrolls the classes under the pointer."""
    page.set_viewport_size({"width": 1280, "height": 400})
    start(page, count=12)
    page.add_style_tag(content="body { padding-bottom: 100vh }")
    tile, height = "#overview button >> nth=7", middle(page, GREEN)[1]
    page.evaluate("by => scrollBy(0, by)", middle(page, tile)[1] - height)
    page.mouse.dblclick(*middle(page, tile))
    assert page.inner_text("#place") == "8 of 12"
    assert saved_labels(page) == [""] * 12


def test_quick_clicks_on_an_arrow_all_count(page):
    start(page)
    page.click("#forward", click_count=3)
    assert page.inner_text("#place") == "4 of 6"


def test_presses_with_other_input_between_them_all_count(page, clock):
    asked = start(page, count=8)
    for name in ("bolt", "nut"):
        page.fill("#search", name)
        page.keyboard.press("Enter")
    page.click(GREEN)
    page.keyboard.press("Enter")
    page.click(GREEN)
    assert saved_labels(page) == ["bolt", "nut", "green", asked[3]["guess"], "green", "", "", ""]


def test_a_double_enter_on_a_name_or_a_button_labels_one_image(page, clock):
    asked = start(page)
    enter(page, "bolt")
    clock.run_for(200)
    page.keyboard.press("Enter")
    for button in (GREEN, "#unknown"):
        clock.run_for(1000)
        page.focus(button)
        press(page, "Enter", "Enter")
    page.locator("#unknown").blur()
    clock.run_for(1000)
    page.keyboard.press("Enter")
    assert saved_labels(page) == ["bolt", "green", "(unknown)", asked[3]["guess"], "", ""]


def test_a_held_key_neither_presses_a_button_again_nor_types(page, clock):
    start(page, count=4)
    page.focus("#unknown")
    for _ in range(3):
        page.keyboard.down("Enter")
        clock.run_for(1000)
    page.keyboard.up("Enter")
    hold(page, "n")
    hold(page, "z")
    page.keyboard.press("Enter")
    assert saved_labels(page) == ["(unknown)", "zzzz", "", ""]


@pytest.mark.parametrize("between", ["nothing", "arrow", "reload", "focus"])
def test_enter_keeps_the_last_label(between, page, clock):
    asked = start(page, count=2)
    enter(page, "bolt")
    enter(page, "nut")
    clock.run_for(5000)
    {
        "nothing": lambda: None,
        "arrow": lambda: press(page, "ArrowRight"),
        "reload": page.reload,
        "focus": lambda: page.focus("#accept"),
    }[between]()
    page.keyboard.press("Enter")
    assert saved_labels(page) == ["bolt", "nut"]
    press(page, "ArrowRight", "ArrowLeft", "Enter")
    assert saved_labels(page) == [asked[0]["guess"], "nut"]


@pytest.mark.parametrize(
    ("classes", "keys"),
    [(DOZEN[:4], {"5": "textiles", "6": "organic", "7": "1"}), (DOZEN, {"0": "textiles"})],
    ids=["few", "many"],
)
def test_a_key_keeps_its_class(classes, keys, page):
    start(page, classes)
    expected = marked_keys(page)
    for number, name in [(6, "textiles"), (1, "organic"), (2, "1")]:
        turn_to(page, number)
        enter(page, name)
    turn_to(page, 1)
    assert marked_keys(page) == keys | expected == expected | keys
    turn_to(page, 6)
    page.keyboard.press("Delete")
    page.reload()
    turn_to(page, 1)
    assert marked_keys(page) == expected | keys
    page.keyboard.press(min(keys))
    assert saved_labels(page) == ["textiles", "1", "", "", "", ""]


def test_a_mistyped_class_does_not_capture_its_correction(page):
    start(page, count=3)
    for name in ("boltt", "NUT"):
        enter(page, name)
        page.keyboard.press("Control+z")
    enter(page, "bolt")
    enter(page, "nut")
    page.keyboard.press("5")
    assert saved_labels(page) == ["bolt", "nut", "nut"]


def test_labels_stored_as_a_plain_list_are_kept_with_their_keys(page):
    start(page, count=5)
    labels = ["", "nut", "red", "bolt", ""]
    page.evaluate(f"all => localStorage.setItem({STORAGE_KEY}, JSON.stringify(all))", labels)
    page.reload()
    enter(page, "washer")
    page.reload()
    page.keyboard.press("4")
    assert saved_labels(page) == ["washer", "nut", "red", "bolt", "nut"]


def test_two_tabs_share_their_keys_and_labels(page):
    start(page, count=3)
    other = page.context.new_page()
    other.goto(page.url)
    turn_to(other, 3)
    enter(other, "nut")
    page.wait_for_selector("#classes button:has-text('nut')")
    enter(page, "bolt")
    page.keyboard.press("4")
    assert saved_labels(page) == ["bolt", "nut", "nut"]


@pytest.mark.parametrize("then", ["save", "forward", "back", "overview", "reload", "enter"])
def test_a_typed_name_becomes_the_label(then, page):
    start(page, count=3)
    turn_to(page, 2)
    page.fill("#search", " rusty  nut")
    page.click("h1")
    {
        "save": lambda: None,
        "forward": lambda: page.click("#forward"),
        "back": lambda: press(page, "ArrowLeft"),
        "overview": lambda: turn_to(page, 3),
        "reload": page.reload,
        "enter": lambda: press(page, "Enter"),
    }[then]()
    assert saved_labels(page) == ["", "rusty nut", ""]


def test_a_typed_name_yields_to_escape_and_to_another_answer(page):
    start(page, count=3)
    press(page, "n", "x", "Escape", "ArrowRight", "n", "x")
    page.click("#unknown")
    page.fill("#search", "GREEN")
    assert saved_labels(page) == ["", "(unknown)", "green"]


def test_a_part_of_a_name_is_neither_dropped_nor_guessed_at(page):
    start(page, ["pencil", "ruler"], count=3)
    downloads = []
    page.on("download", lambda download: downloads.append(download))
    page.fill("#search", "pen")
    page.click("#forward")
    page.keyboard.press("2")
    page.click("#save")
    assert (page.inner_text("#place"), page.input_value("#search")) == ("1 of 3", "pen")
    assert page.is_visible("#undecided")
    page.click("#add")
    assert saved_labels(page) == ["pen", "ruler", ""]
    assert len(downloads) == 1
