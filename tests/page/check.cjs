#!/usr/bin/env node
// Opens the page of 10,000 generated sessions in Chromium. Usage: check.cjs TRUETALLY [FOLDER FOR PICTURES]
const assert = require("node:assert/strict");
const { execFileSync } = require("node:child_process");
const fs = require("node:fs");
const { tmpdir } = require("node:os");
const { chromium } = require("playwright-core");

const [truetally, pictures] = process.argv.slice(2);
const MARKUP = "</script><img src=x onerror=alert(1)><!--";
const SESSIONS = 10000;
let seed = 1;
let apiInNovember;
const random = (below) => (seed = (seed * 48271) % 2147483647) % below;

function rollout(index) {
  const id = `session-${index}`;
  const timestamp = new Date(Date.UTC(2026, 9, 1) + Math.max(random(90), random(60)) * 864e5 + random(864e5));
  const usual = ["shop", "api", "docs", "mobile", "infra", "search"][random(6)];
  const project = index === 0 ? "/srv/<b>bold" : `/srv/${index % 20 ? usual : `tool-${random(12)}`}`;
  const model = index === 0 ? MARKUP : ["gpt-5.5", "gpt-5.5", "gpt-5.4", "gpt-5.4-mini"][random(4)];
  const lines = [["session_meta", { id, cli_version: "0.177.3", cwd: project }], ["turn_context", { model }]];
  for (let left = index === 0 ? 130 : 2 + random(14), input = 9000, cached = 0; left > 0; left--, cached = input, input += random(9000)) {
    const usage = { input_tokens: input, cached_input_tokens: index === 0 && left % 10 === 0 ? 0 : cached, output_tokens: random(600) };
    lines.push(["response_item", { type: "function_call", name: index === 0 ? MARKUP : "shell", call_id: `${left}` }]);
    lines.push(["token_usage_record", { response_id: `${id}-${left}`, thread_id: id, usage }]);
  }
  return lines.map(([type, payload]) => JSON.stringify({ timestamp, type, payload }) + "\n").join("");
}

// The filters act on the figures, the chart, both tables and the sessions, and change no colour.
async function checkFilters(page) {
  const figure = async (selector) => +(await page.textContent(selector)).replace(/\D/g, "");
  const colour = () => page.evaluate(() => Chart.getChart("timeline").data.datasets.find((set) => set.label === "/srv/api").backgroundColor);
  const before = await colour();
  assert.match(await page.textContent("#window"), /from 2026-10-\d\d through 2026-12-\d\d, UTC · made 20/);
  await page.focus("#names button:has-text('/srv/api')");
  await page.keyboard.press("Enter");
  await page.fill("#from", "2026-11-01");
  await page.fill("#through", "2026-11-30");
  await page.selectOption("#period", "month");
  assert.match(await page.textContent("#filtered"), /project \/srv\/api/);
  assert.equal(await colour(), before);
  for (const selector of ["#figures dd.soft", "#periods tbody td.figure", "#names tfoot td.figure"]) {
    assert.equal(await figure(selector), apiInNovember, selector);
  }
  await page.click("#clear");
  await page.fill("#search", "/srv/api november ");
  assert((await page.textContent("#count")).includes(apiInNovember.toLocaleString("en-US")));
  await page.fill("#search", "");
}

async function check(browser, file, name, options) {
  const page = await browser.newPage(options);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url() === `file://${file}` || faults.push(request.url()));
  const picture = (suffix) => pictures && page.screenshot({ path: `${pictures}/${name}${suffix}.png` });
  const started = Date.now();
  await page.goto(`file://${file}`);
  assert.equal(await page.textContent("#count"), "10,000 sessions");
  console.log(`${name}: ${fs.statSync(file).size} bytes opened in ${Date.now() - started} ms`);
  assert(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it scrolls sideways");
  await picture("");
  await page.selectOption("#key", "project");
  const charted = await page.evaluate(() => Chart.getChart("timeline").data.datasets.flatMap((set) => set.data).reduce((a, b) => a + b));
  assert((await page.textContent("#headline")).startsWith(charted.toLocaleString("en-US")));

  await checkFilters(page);

  const tokens = async () => +(await page.textContent("#sessions td:nth-child(6)")).replace(/\D/g, "");
  const most = await tokens();
  await page.click("#headings >> text=Tokens");
  assert((await tokens()) < most);
  await page.fill("#search", "onerror");
  await page.focus("#sessions button");
  await page.keyboard.press("Enter");
  assert.equal(await page.textContent("#losses"), "The cache was lost 12 times.");
  assert.equal(await page.evaluate(() => Chart.getChart("context").data.datasets[2].data.filter(Boolean).length), 12);
  assert((await page.textContent("#about")).includes(MARKUP));
  assert(await page.evaluate(() => Chart.getChart("context").data.labels.length > 1));
  await picture("-why");
  assert.equal(await page.locator("img, b").count(), 0);
  await page.keyboard.press("Escape");

  await page.selectOption("#measure", "usd");
  assert.match(await page.textContent("#unpriced"), /no price/);
  await page.goto("about:blank");
  await page.goBack();
  const key = await page.inputValue("#key");
  assert.equal((await page.textContent("#names th")).toLowerCase(), key);
  assert.deepEqual(faults, []);
}

(async () => {
  const folder = fs.mkdtempSync(`${tmpdir()}/truetally-page-`);
  const [input, file] = [`${folder}/rollouts.jsonl`, `${folder}/page.html`];
  fs.writeFileSync(input, Array.from({ length: SESSIONS }, (_, index) => rollout(index)).join(""));
  const run = (...words) => execFileSync(truetally, [...words, "--timezone=UTC", input], { env: { HOME: folder } });
  run("report", "--html", file);
  apiInNovember = JSON.parse(run("sum", "--json", "--since=2026-11", "--until=2026-11", "--only=project=api")).usage.totalTokens;
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    await check(browser, file, "desktop", { viewport: { width: 1100, height: 1000 } });
    await check(browser, file, "phone", { viewport: { width: 360, height: 900 }, colorScheme: "dark" });
  } finally {
    await browser.close();
    fs.rmSync(folder, { recursive: true });
  }
})();
