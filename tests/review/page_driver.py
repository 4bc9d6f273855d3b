"""Operates the review page as a user does, in pixels of the photo."""

from playwright.sync_api import expect

_CONVERT_POINT = """async (point) => {
  const { scene } = await import("./main.js");
  await new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)));
  const [x, y] = scene.viewport.convertToCanvas(point);
  const bounds = scene.canvas.getBoundingClientRect();
  return [bounds.left + x, bounds.top + y];
}"""
expect.set_options(timeout=60_000)


class PageDriver:
    def __init__(self, page):
        self.page = page

    def read_scene(self, expression):
        return self.page.evaluate(f"import('./main.js').then(({{ scene }}) => scene.{expression})")

    def convert_point(self, point):
        return self.page.evaluate(_CONVERT_POINT, list(point))

    def click_point(self, *point):
        self.page.mouse.click(*self.convert_point(point))

    def drag_pointer(self, start, end):
        start, end = self.convert_point(start), self.convert_point(end)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up()

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def answer_prompt(self, text):
        self.page.locator("#prompt input").fill(text)
        self.press_keys("Enter")

    def create_class(self, name):
        self.page.get_by_role("button", name="New class").click()
        self.answer_prompt(name)
        self.expect_text("#classes", name)

    def open_photo(self, name):
        self.page.get_by_title(name, exact=True).click()
        self.expect_text("#photo-name", name)

    def expect_text(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def expect_count(self, count):
        expect(self.page.locator("#placeholder")).to_be_hidden()
        expect(self.page.locator("#count")).to_have_text(str(count))

    def wait_until_saved(self):
        expect(self.page.locator("#save-status")).to_have_text("Saved")

    def download_file(self, selector):
        with self.page.expect_download() as download:
            self.page.click(selector)
        return download.value
