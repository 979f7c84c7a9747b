// Steps through pages in headless Chromium. `tests/cli/trace.rs` records them, and names their folder in $PAGES.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import path from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const onPath = process.env.PATH.split(path.delimiter).map((folder) => path.join(folder, "chromium"));
const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
assert(executablePath, "chromium is not on PATH; install it, or name it in $CHROMIUM");
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** Runs `body` on a page, which must raise no error and ask for nothing but itself. */
function onPage(title, name, hash, body) {
  test(title, async () => {
    const page = await browser.newPage({ viewport: { width: 1366, height: 768 } });
    const faults = [];
    const url = pathToFileURL(path.join(process.env.PAGES, `${name}.html`)).href;
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
    await page.goto(url + hash);
    await body(page);
    assert.deepEqual(faults, []);
    await page.close();
  });
}

const texts = (page, selector) => page.locator(selector).allTextContents();
const step = async (page) => Number(await page.inputValue("#position"));
const liveFrames = (page) => texts(page, ".slot.first:not(.dead) .owner");

async function press(page, key, times = 1) {
  for (let count = 0; count < times; count++) await page.keyboard.press(key);
}

onPage("calls build frames, and returns leave dead bytes", "factorial", "", async (page) => {
  assert.deepEqual(await liveFrames(page), ["main"]);
  await press(page, "Shift+ArrowRight", 3);
  assert.match(await page.textContent("#sentence"), /^Calls factorial: pushes the return address/);
  assert.deepEqual(await liveFrames(page), ["main", "factorial", "factorial", "factorial"]);
  assert.deepEqual(await texts(page, ".slot.written .label"), ["return address"]);
  assert.equal(await page.textContent(".slot.written .detail"), "call at factorial.c:7");
  assert.equal(await page.textContent(".slot.written .pointers"), "rsp →");
  assert.match(await page.textContent("#source .ran"), /int rest = factorial\(n - 1\)/);
  assert.match(await page.textContent("#code .ran"), /call/);
  assert.equal(await page.locator(".link").count(), 2);
  assert.deepEqual(await texts(page, ".register.written .name"), ["rsp"]);

  await page.click("#forward-call");
  assert.deepEqual(await liveFrames(page), ["main", "factorial", "factorial"]);
  assert.deepEqual(await texts(page, ".slot.variable:not(.unset) .value"), ["3", "2", "1"]);
  assert.deepEqual(await texts(page, ".slot.dead.variable:not(.unset) .label"), ["n"]);
});

onPage("going back shows just what was there before", "factorial", "", async (page) => {
  const view = () => Promise.all(["#sentence", "#stack", "#registers"].map((id) => page.textContent(id)));
  const views = [];
  for (let count = 0; count < 25; count++) {
    views.push(await view());
    await press(page, "ArrowRight");
  }
  while (views.length > 0) {
    await page.click("#back-instruction");
    assert.deepEqual(await view(), views.pop());
  }
});

onPage("lines, the timeline and links name steps", "factorial", "#step=7", async (page) => {
  assert.equal(await step(page), 7);
  await press(page, "Home");
  await press(page, "ArrowDown", 2);
  assert.match(await page.textContent("#source .ran"), /int answer/);
  await page.locator("#position").fill("12");
  await page.waitForURL(/#step=12$/);
  await press(page, "End");
  assert.match(await page.textContent("#remark"), /exit with status 0/);
});

onPage("an overflow is flagged in words", "overflow", "", async (page) => {
  await page.click("#forward-flag");
  assert.match(await page.textContent("#remark"), /strcpy overwrote greet's return address/);
  assert.deepEqual(await texts(page, ".slot.damaged .label"), ["return address", "saved rbp"]);
  assert.deepEqual(await texts(page, ".slot.damaged .marker"), ["⚠", "⚠"]);
  await press(page, "End");
  assert.match(await page.textContent("#sentence"), /killed by SIGSEGV/);
});

onPage("names stay text", "markup", "", async (page) => {
  await press(page, "Shift+ArrowRight", 2);
  assert.deepEqual(await liveFrames(page), ["main", "<img src=x onerror=alert(1)>", "script"]);
  assert((await texts(page, ".slot .value")).includes('"</script><b>"'));
  assert.match(await page.textContent("#source"), /<\/script><!-- <img/);
  assert.equal(await page.locator("img, b").count(), 0);
});

onPage("a long run with a deep stack draws only what is in sight", "busy", "#step=20000", async (page) => {
  assert.match(await page.textContent("#counter"), /20,000 of 100,000/);
  assert((await page.evaluate(() => document.querySelector("#stack").scrollHeight)) > 100_000);
  assert((await page.locator("*").count()) < 1500);
  assert.equal(await page.locator(".pointers", { hasText: "rsp" }).count(), 1);
  await press(page, "End");
  await press(page, "ArrowLeft", 20);
  assert.equal(await step(page), 99_980);
});
