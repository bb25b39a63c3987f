"""The page of `pcam suggest`, in Chromium."""

from pathlib import Path

import pytest
from PIL import Image

from pcam.inputs.find import find_images
from pcam.inputs.spreadsheet_cells import plain_text
from tests.browser import CHECK
from tests.labelling_page.pages import enter, press, saved, saved_labels, start, suggest
from tests.workspaces import read_rows

pytestmark = pytest.mark.xdist_group("labelling")
MARKUP = "<img src=x onerror=alert(1)><!--<script>"


def test_keys_and_clicks_fill_in_a_file_that_pcam_reads(page):
    asked = start(page, count=8)
    assert page.inner_text("#name") == Path(asked[0]["path"]).name
    assert page.inner_text("#guess") == asked[0]["guess"]
    assert "hint" not in page.inner_text("body")
    assert page.locator("#classes img").count() == 9
    page.keyboard.press("3")
    page.click("#classes button:has-text('green')")
    page.keyboard.press("Enter")
    page.keyboard.press("u")
    enter(page, "rusty nut")
    page.keyboard.press("4")
    enter(page, "Rusty_Nut")
    expected = ["red", "green", asked[2]["guess"], "(unknown)", *["rusty nut"] * 3, None]
    path = saved(page)
    assert path.name == "labels.csv"
    assert [(entry.path, entry.label) for entry in find_images(path).entries] == [
        (Path(row["path"]).resolve(), label) for row, label in zip(asked, expected, strict=True)
    ]
    assert [row["guess"] for row in read_rows(path)] == [row["guess"] for row in asked]
    assert "pcam run work --target-labels FILE" in page.inner_text("#saved")


def test_labels_can_be_corrected_and_a_held_key_gives_one(page):
    start(page, count=4)
    for _ in range(3):
        page.keyboard.down("1")
    page.keyboard.up("1")
    assert page.inner_text("#progress") == "1 of 4 labelled"
    for key in ("2", "2", "ArrowLeft", "Delete"):
        page.keyboard.press(key)
    page.click("#overview button >> nth=0")
    page.keyboard.press("3")
    assert saved_labels(page) == ["red", "green", "", ""]


def test_work_survives_a_reload_and_stays_with_its_images(page):
    start(page)
    page.keyboard.press("1")
    enter(page, "bolt")
    page.reload()
    assert page.inner_text("#place") == "3 of 6"
    page.keyboard.press("4")
    suggest(page, 5)
    assert page.inner_text("#progress") == "0 of 5 labelled"
    page.keyboard.press("2")
    suggest(page, 6)
    assert saved_labels(page) == ["blue", "bolt", "bolt", "", "", ""]


def test_a_browser_without_storage_says_so(page):
    page.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw Error() }})")
    start(page, count=1)
    page.keyboard.press("1")
    assert page.is_visible("#unstored")
    assert saved_labels(page) == ["blue"]


def test_a_digit_has_its_own_key(page):
    start(page, classes="0127", count=3)
    for key in "071":
        page.keyboard.press(key)
    assert saved_labels(page) == ["0", "7", "1"]


def test_names_stay_text(page):
    for path in list(Path("b").rglob("*.png")):
        path.rename(path.with_name(f'{MARKUP}, "{path.name}'))
    classes = [MARKUP, "=1+1", "__proto__"]
    asked = start(page, classes)
    assert page.locator("#classes .name").all_inner_texts() == classes
    assert page.inner_text("#name").startswith(MARKUP)
    for key in "123":
        page.keyboard.press(key)
    typed = ['@a, "b"; é', "</script>", "Unknown"]
    for text in typed:
        enter(page, text)
    cells = [MARKUP, "'=1+1", "__proto__", "'" + typed[0], "</script>", "(unknown)"]
    assert saved_labels(page) == cells
    assert [row["guess"] for row in read_rows(saved(page))] == [row["guess"] for row in asked]
    read = [plain_text(entry.label) for entry in find_images(saved(page)).entries]
    assert read == [*classes, *typed[:2], "(unknown)"]


def test_many_classes_are_ranked_and_searched_on_any_screen(page):
    asked = start(page, [f"thing {number} of a long row" for number in range(345)], count=4)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(CHECK) == []
    page.keyboard.press("1")
    page.locator("#classes button").last.scroll_into_view_if_needed()
    assert page.locator("#picture").bounding_box()["y"] >= 0
    page.fill("#search", "G 34")
    assert page.locator("#classes button").count() == 6
    page.click("#classes button:has-text('342')")
    enter(page, "g 217")
    page.fill("#search", "thing")
    page.click("#add")
    found = [f"thing {number} of a long row" for number in (342, 217)]
    assert saved_labels(page) == [asked[0]["guess"], *found, "thing"]


def test_undo_takes_back_one_change_after_another_even_after_a_reload(page):
    start(page, count=3)
    assert page.is_disabled("#undo")
    press(page, "Control+z", "1", "2", "ArrowLeft", "3", "ArrowLeft", "Delete")
    assert saved_labels(page) == ["blue", "", ""]
    page.dblclick("#undo")
    assert saved_labels(page) == ["blue", "red", ""]
    page.reload()
    page.keyboard.press("Meta+z")
    assert (page.inner_text("#place"), page.inner_text("#label")) == ("2 of 3", "green")
    page.keyboard.press("Control+z")
    assert saved_labels(page) == ["blue", "", ""]


def test_undo_in_the_field_is_about_the_text(page):
    start(page, count=2)
    press(page, "1", "n", "x", "Control+z")
    assert page.input_value("#search") == ""
    assert saved_labels(page) == ["blue", ""]


def test_the_image_is_enlarged_with_more_detail(page):
    for path in Path("b").rglob("*.png"):
        Image.open(path).resize((1200, 1000)).save(path)
    asked = start(page, count=3)
    large, small = page.locator("#enlarged img"), page.locator("#picture")
    for enlarge, close in [
        (small.dblclick, lambda: press(page, "Escape")),
        (lambda: press(page, "e"), lambda: press(page, "e")),
        (lambda: page.click("#enlarge"), large.dblclick),
    ]:
        enlarge()
        assert large.bounding_box() == {"x": 0, "y": 0, **page.viewport_size}
        assert large.evaluate("image => image.decode().then(() => image.naturalWidth)") == 1024
        close()
        assert large.is_hidden()
    press(page, "Enter", "e")
    assert large.get_attribute("src") == small.get_attribute("src")
    page.keyboard.press("2")
    assert large.is_hidden()
    assert saved_labels(page) == [asked[0]["guess"], "green", ""]
