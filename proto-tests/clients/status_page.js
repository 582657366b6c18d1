// Opens the status page in Chromium. Each line of standard input is a JSON object: `wait` has a
// selector and the text to wait for in it, `scheme` a colour scheme and `unit` the chart's unit.
// `click` and `select` have the selector of what to click, and of what to select the text of.
// It answers each with a line that tells what the page shows and has done.

const readline = require("node:readline");
const { chromium } = require("playwright-core");

function read() {
  const all = (selector, from = document) => [...from.querySelectorAll(selector)];
  const rows = (selector) => all(selector).map((row) => [...row.children].map((it) => it.textContent));
  return {
    parts: rows("#diagram .part"),
    ways: all("#diagram path").length,
    streams: rows("#streams tr"),
    outputs: rows("#outputs tr"),
    lines: all("#chart path").filter((line) => line.getAttribute("d")).length,
    scale: all("#chart text").map((text) => text.textContent),
    selected: getSelection().toString(),
    images: all("img").length,
    background: getComputedStyle(document.body).backgroundColor,
    html: document.documentElement.outerHTML,
  };
}

async function main() {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
  });
  try {
    const page = await browser.newPage();
    const [requests, errors] = [new Set(), []];
    page.on("request", (request) => requests.add(`${request.method()} ${request.url()}`));
    page.on("pageerror", (error) => errors.push(error.message));
    page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
    await page.goto(process.argv[2]);
    for await (const line of readline.createInterface({ input: process.stdin })) {
      const { wait, scheme, unit, click, select } = JSON.parse(line);
      if (scheme) await page.emulateMedia({ colorScheme: scheme });
      if (unit) await page.selectOption("#unit", unit);
      if (click) await page.click(click);
      if (select) await page.locator(select).first().selectText();
      if (wait) await page.locator(wait[0], { hasText: new RegExp(wait[1]) }).first().waitFor();
      console.log(JSON.stringify({ ...(await page.evaluate(read)), requests: [...requests], errors }));
    }
  } finally {
    await browser.close();
  }
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
