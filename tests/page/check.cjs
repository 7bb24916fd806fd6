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
const random = (below) => (seed = (seed * 48271) % 2147483647) % below;

function rollout(index) {
  const id = `session-${index}`;
  const timestamp = new Date(Date.UTC(2026, 9, 1) + Math.max(random(90), random(60)) * 864e5 + random(864e5));
  const project = index === 0 ? "/srv/<b>bold" : `/srv/${["shop", "api", "docs", "mobile", "infra", "search"][random(6)]}`;
  const model = index === 0 ? MARKUP : ["gpt-5.5", "gpt-5.5", "gpt-5.4", "gpt-5.4-mini"][random(4)];
  const lines = [["session_meta", { id, cli_version: "0.177.3", cwd: project }], ["turn_context", { model }]];
  for (let left = 2 + random(14), input = 9000, cached = 0; left > 0; left--, cached = input, input += random(9000)) {
    const usage = { input_tokens: input, cached_input_tokens: cached, output_tokens: random(600) };
    lines.push(["response_item", { type: "function_call", name: index === 0 ? MARKUP : "shell", call_id: `${left}` }]);
    lines.push(["token_usage_record", { response_id: `${id}-${left}`, thread_id: id, usage }]);
  }
  return lines.map(([type, payload]) => JSON.stringify({ timestamp, type, payload }) + "\n").join("");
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

  const tokens = async () => +(await page.textContent("#sessions td:nth-child(6)")).replace(/\D/g, "");
  const most = await tokens();
  await page.click("th >> text=Tokens");
  assert((await tokens()) < most);
  await page.fill("#search", "onerror");
  await page.click("#sessions button");
  assert((await page.textContent("#about")).includes(MARKUP));
  assert(await page.evaluate(() => Chart.getChart("context").data.labels.length > 1));
  await picture("-why");
  assert.equal(await page.locator("img, b").count(), 0);
  assert.deepEqual(faults, []);
}

(async () => {
  const folder = fs.mkdtempSync(`${tmpdir()}/truetally-page-`);
  const [input, file] = [`${folder}/rollouts.jsonl`, `${folder}/page.html`];
  fs.writeFileSync(input, Array.from({ length: SESSIONS }, (_, index) => rollout(index)).join(""));
  execFileSync(truetally, ["report", "--html", file, input]);
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    await check(browser, file, "desktop", { viewport: { width: 1100, height: 800 } });
    await check(browser, file, "phone", { viewport: { width: 360, height: 900 }, colorScheme: "dark" });
  } finally {
    await browser.close();
    fs.rmSync(folder, { recursive: true });
  }
})();
