// browse.cjs PAGE: uses a report's page in Chromium with a mouse, a keyboard and a finger, and prints what it saw as JSON.
/* global document, innerWidth, getComputedStyle */
const puppeteer = require("puppeteer-core");

const text = (page, selector) => page.$eval(selector, (node) => (node.hidden ? null : node.textContent)).catch(() => null);
const picture = (page, id) => page.$eval(`#${id} canvas`, (canvas) => canvas.toDataURL());
const overflows = (page) => page.evaluate(() => document.documentElement.scrollWidth > innerWidth);

async function boundsOf(page, selector) {
  await page.$eval(selector, (node) => node.scrollIntoView({ block: "center" }));
  return (await page.$(selector)).boundingBox();
}

/** What each chart says of its first value, when `act` has been done to it. */
async function tips(page, act) {
  const found = {};
  for (const id of await page.$$eval("canvas", (all) => all.map((canvas) => canvas.closest("section").id))) {
    await page.keyboard.press("Shift");
    await boundsOf(page, `#${id} canvas`);
    await page.focus(`#${id} canvas`);
    await page.keyboard.press("Home");
    const { x, y, width, height } = await (await page.$(`#${id} .ring`)).boundingBox();
    await page.keyboard.press("Escape");
    await act(x + width / 2, y + height / 2);
    found[id] = await text(page, "#tip");
    await page.keyboard.press("Escape");
  }
  return found;
}

async function withKeyboard(page) {
  const seen = { tips: await tips(page, () => page.keyboard.press("ArrowRight")) };
  await page.focus("#timeline canvas");
  const views = [await text(page, ".coverage")];
  for (const keys of [["+"], ["Shift", "ArrowRight"]]) {
    for (const key of keys) await page.keyboard.down(key);
    for (const key of keys) await page.keyboard.up(key);
    views.push(await text(page, ".coverage"));
  }
  seen.views = new Set(views).size;
  await page.focus("#table-by_rank input");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  seen.sorted = [await page.$eval("#table-by_rank th", (head) => head.ariaSort), await text(page, "#table-by_rank td")];
  await page.type("#table-by_rank input", "3000 ");
  seen.found = await page.$$eval("#table-by_rank td:first-child", (cells) => cells.map((cell) => cell.textContent));
  seen.header = await page.$eval("#table-by_rank th", (head) => getComputedStyle(head).position);
  return seen;
}

async function withFinger(page) {
  await page.setViewport({ width: 390, height: 800, hasTouch: true, isMobile: true });
  const seen = { tips: await tips(page, (x, y) => page.touchscreen.tap(x, y)), overflows: await overflows(page) };
  await page.tap("#timeline button");
  const [before, { x, y, width }] = [await text(page, ".coverage"), await boundsOf(page, "#timeline canvas")];
  await page.touchscreen.touchStart(x + width - 20, y + 10);
  for (const step of [60, 100, 140]) await page.touchscreen.touchMove(x + width - step, y + 10);
  // A tap that comes while a fling goes on only stops it.
  await new Promise((resolve) => setTimeout(resolve, 300));
  await page.touchscreen.touchEnd();
  seen.pans = before !== (await text(page, ".coverage"));
  await boundsOf(page, "#table-by_rank th");
  await page.tap("#table-by_rank th button");
  seen.sorted = await page.$eval("#table-by_rank th", (head) => head.ariaSort);
  seen.siteInView = await page.$eval("#table-sites td:nth-child(2)", (cell) => cell.getBoundingClientRect().right <= innerWidth);
  return seen;
}

/** In each scheme, how far the matrix's legend is from the page's own brightness, from no bytes to most. */
async function contrasts(page) {
  const found = [];
  for (const value of ["light", "dark"]) {
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value }]);
    const measure = (swatches) => {
      const context = document.createElement("canvas").getContext("2d");
      const brightness = (...nodes) => {
        nodes.forEach((node) => Object.assign(context, { fillStyle: getComputedStyle(node).backgroundColor }).fillRect(0, 0, 1, 1));
        return context.getImageData(0, 0, 1, 1).data[1];
      };
      return swatches.map((swatch) => Math.abs(brightness(document.body, swatch) - brightness(document.body)));
    };
    found.push(await page.$$eval("#matrix .legend i", measure));
  }
  return found;
}

async function main(page) {
  const [errors, requests] = [[], []];
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => requests.push(request.url()));
  await page.setViewport({ width: 1280, height: 900 });
  await page.goto(`file://${process.argv[2]}`);
  const seen = {
    verdict: await text(page, "h1"),
    sections: await page.$$eval("#job > [id]", (all) => all.map((node) => node.id)),
    stuck: await text(page, "#stuck"),
    communicator: await text(page, "#table-communicators td"),
    injected: (await page.$$("#injected")).length,
    overflows: await overflows(page),
    mouse: await tips(page, (x, y) => page.mouse.move(x, y)),
  };
  await page.mouse.move(0, 0);
  seen.keyboard = await withKeyboard(page);
  const light = await picture(page, "time");
  seen.contrasts = await contrasts(page);
  await page.waitForFunction((light) => document.querySelector("#time canvas").toDataURL() !== light, {}, light);
  if (await page.$("select")) {
    await page.focus("select");
    await page.keyboard.press((await page.$eval("select", (select) => select.selectedIndex)) ? "ArrowUp" : "ArrowDown");
    seen.otherVerdict = await text(page, "h1");
  }
  seen.finger = await withFinger(page);
  return { ...seen, errors, requests: requests.filter((url) => url !== page.url()) };
}

(async () => {
  const args = ["--disable-gpu", "--disable-component-update", "--disable-quic", ...(process.getuid() ? [] : ["--no-sandbox"])];
  const browser = await puppeteer.launch({ executablePath: "/usr/bin/chromium", pipe: true, args });
  try {
    console.log(JSON.stringify(await main(await browser.newPage())));
  } finally {
    await browser.close();
  }
})();
