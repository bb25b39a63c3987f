"""Writing the page of `pcam suggest`, and using it."""

from pathlib import Path

from tests.stores import command, write_store
from tests.toy import write_domain
from tests.workspaces import read_rows

DOZEN = [f"part {letter}" for letter in "abcdefghijkl"]


def start(page, classes=("blue", "green", "red"), count=6):
    for number, name in enumerate(classes):
        write_domain(Path("a"), 10 + number, names=[name], count=3 if len(classes) < 20 else 1)
    write_store(Path("work").absolute())
    return suggest(page, count)


def suggest(page, count):
    command("suggest", "work", "--out", "labels.csv", "--count", count)
    page.goto(Path("labels.html").absolute().as_uri())
    return read_rows(Path("labels.csv"))


def saved(page):
    with page.expect_download() as download:
        page.click("#save")
    path = Path("far/away/in/the/downloads", download.value.suggested_filename)
    download.value.save_as(path)
    return path


def saved_labels(page):
    return [row["label"] for row in read_rows(saved(page))]


def enter(page, text):
    page.keyboard.press("n")
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def turn_to(page, number):
    page.click(f"#overview button >> nth={number - 1}")


def marked_keys(page):
    """The class that each key is shown on."""
    pairs = page.locator("#classes button").evaluate_all(
        "all => all.map(card => ['kbd', '.name'].map(s => card.querySelector(s).textContent))"
    )
    return {key: name for key, name in pairs if key}
