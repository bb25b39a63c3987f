"""Opening a page in Chromium, at a desktop's width and a phone's."""

import shutil

from playwright.sync_api import sync_playwright

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
CHECK = """async () => {
    for (const fold of document.querySelectorAll("details")) fold.open = true;
    const images = [...document.images];
    await Promise.allSettled(images.map(image => image.decode()));
    return [
        ...images.filter(image => !image.naturalWidth).map(image => `not loaded: ${image.alt}`),
        ...(images.length || document.links.length ? [] : ["nothing to see"]),
        ...(document.documentElement.scrollWidth > innerWidth ? ["wider than the screen"] : []),
    ];
}"""


def problems_in(path):
    """Console errors, requests for anything else, images that did not load, and overflow."""
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for width in (1280, 360):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.on("console", lambda message: problems.append(message.text))
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))
            page.goto(path.as_uri())
            problems.extend(page.evaluate(CHECK))
        browser.close()
    return problems
