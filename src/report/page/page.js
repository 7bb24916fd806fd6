"use strict";
// Names come from captures, so they only ever go into the page as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c755f", "#ff9da7", "#17becf"];
const GREY = "#9c9c9c";
const PAGE_ROWS = 20;
const UNKNOWN = "(unknown)";
const DAY = 864e5;
const KEYS = ["project", "model", "runtime"];
const FILTERS = ["from", "through", ...KEYS];
const number = new Intl.NumberFormat("en-US").format;
const brief = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;
const monthName = new Intl.DateTimeFormat("en-US", { month: "long", timeZone: "UTC" }).format;
const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
const isDark = matchMedia("(prefers-color-scheme: dark)");
const valueOf = (id) => byId(id).value;
const dayAt = (time) => new Date(time).toISOString().slice(0, 10);
const lastName = (project) => project?.split(/[\\/]/).at(-1);

// Every figure on the page is a sum of these rows, so a filter acts on all figures alike.
const allRows = data.rows.map(([values, tokens, usd, unpriced, recorded, partial]) => {
  const [day, model, runtime, project, session] = values.map((at) => data.texts[at] ?? UNKNOWN);
  return { day: Number.isNaN(Date.parse(day)) ? UNKNOWN : day, model, runtime, project, session, tokens, usd, unpriced, recorded, partial };
});
const days = [...new Set(allRows.map((row) => row.day))].filter((day) => day !== UNKNOWN).sort();

function total(rows) {
  const sum = { tokens: 0, usd: 0, unpriced: 0, recorded: false, partial: false };
  for (const row of rows) {
    for (const field of ["tokens", "usd", "unpriced"]) sum[field] += row[field];
    for (const field of ["recorded", "partial"]) sum[field] ||= row[field];
  }
  return sum;
}

function groupBy(rows, nameOf) {
  const groups = new Map();
  for (const row of rows) {
    const name = nameOf(row);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(row);
  }
  return groups;
}

// The total of each value of `key`, with the largest `measure` first.
function ranked(rows, key, measure = "tokens") {
  const totals = [...groupBy(rows, (row) => row[key])].map(([name, own]) => ({ name, ...total(own) }));
  return totals.sort((a, b) => b[measure] - a[measure] || b.tokens - a.tokens);
}

const tokensOf = (sum, format = number) => (sum.partial && !sum.tokens ? "unknown" : (sum.partial ? "≥" : "") + format(sum.tokens));

function priceOf({ tokens, usd, unpriced, recorded }) {
  if (unpriced === tokens) return tokens > 0 ? "unpriced" : "–";
  return (recorded ? "†" : "") + (unpriced > 0 ? "≥" : "") + (usd > 0 && usd < 0.1 ? `$${usd.toPrecision(2)}` : dollars(usd));
}

// A name's colour follows from its rank on the whole page, so no filter or view changes it.
const ranks = Object.fromEntries(KEYS.map((key) => [key, new Map(ranked(allRows, key).map(({ name }, at) => [name, at]))]));
const colourOf = (key, name) => COLOURS[ranks[key].get(name)] ?? `hsl(${(ranks[key].get(name) * 137.5) % 360} 45% 55%)`;

function element(tag, content, className = "") {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...[content].flat());
  return node;
}

const button = (text, onclick) => Object.assign(element("button", text), { onclick });

// `unpriced` has the tokens without a price under each label, which are drawn against an axis of their own.
function drawBars(id, labels, datasets, format, { title, unpriced = [], hasLegend = false }) {
  Chart.getChart(id)?.destroy();
  Chart.defaults.color = isDark.matches ? "#9ba5b1" : "#57606a";
  Chart.defaults.borderColor = isDark.matches ? "#363c44" : "#d8dee4";
  const label = (item) => `${item.dataset.label}: ${(item.dataset.type ? brief : format)(item.raw)}`;
  const footer = (items) => `Total: ${format(items.reduce((sum, item) => sum + (item.dataset.type ? 0 : item.raw), 0))}`;
  const hasUnpriced = unpriced.some((tokens) => tokens > 0);
  if (hasUnpriced) {
    const style = { showLine: false, pointStyle: "triangle", pointRadius: 7, backgroundColor: Chart.defaults.color, order: -1 };
    datasets.push({ type: "line", label: "unpriced tokens", yAxisID: "unpriced", data: unpriced.map((tokens) => tokens || null), ...style });
  }
  new Chart(id, {
    type: "bar",
    data: { labels, datasets },
    options: {
      animation: false,
      maintainAspectRatio: false,
      maxBarThickness: 60,
      interaction: { mode: "index", intersect: false },
      plugins: {
        legend: { display: hasLegend, labels: { boxWidth: 12 } },
        tooltip: { filter: (item) => item.raw > 0, callbacks: { label, footer } },
      },
      scales: {
        x: { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 16 }, title: { display: !!title, text: title } },
        y: { stacked: true, ticks: { callback: (value) => format(value) } },
        unpriced: { display: hasUnpriced, position: "right", beginAtZero: true, grid: { display: false }, ticks: { callback: (value) => brief(value) } },
      },
    },
  });
}

// A week is named by its Monday.
function periodOf(day, period) {
  if (day === UNKNOWN || period === "day") return day;
  if (period === "month") return day.slice(0, 7);
  return dayAt(Date.parse(day) - ((new Date(day).getUTCDay() + 6) % 7) * DAY);
}

// The first and the last day that are shown.
const span = () => [[days[0], valueOf("from")].sort().at(-1), [days.at(-1), valueOf("through") || days.at(-1)].sort()[0]];

// The rows of each period, in order. Idle periods are there too, unless a wrong date would make thousands.
function periodsOf(rows, period) {
  const groups = groupBy(rows, (row) => periodOf(row.day, period));
  const [first, last] = span().map(Date.parse);
  for (let time = first; time <= last && last - first < 2000 * DAY; time += DAY) {
    const name = periodOf(dayAt(time), period);
    if (!groups.has(name)) groups.set(name, []);
  }
  return [...groups].sort(([a], [b]) => (a === UNKNOWN) - (b === UNKNOWN) || (a > b) - (a < b));
}

function fillTable(id, heading, lines, sum) {
  const line = (tag, [name, ...figures]) => element("tr", [element(tag, name), ...figures.map((text) => element(tag, text, "figure"))]);
  const cells = ([name, own]) => line("td", [name, tokensOf(own), priceOf(own)]);
  const head = element("thead", line("th", [heading, "Tokens", "List est."]));
  byId(id).replaceChildren(head, element("tbody", lines.map(cells)), element("tfoot", cells(["Total", sum])));
}

function drawTimeline(rows) {
  const [measure, key, period] = ["measure", "key", "period"].map(valueOf);
  const [names, periods, sum] = [ranked(rows, key, measure), periodsOf(rows, period), total(rows)];
  // The largest of each period is drawn too, so that "(others)" never hides it.
  const leaders = periods.map(([, own]) => ranked(own, key, measure)[0]?.name);
  const drawn = new Set([...names.slice(0, COLOURS.length).map(({ name }) => name), ...leaders]);
  const dataset = (label, backgroundColor) => ({ label, backgroundColor, data: periods.map(() => 0) });
  const datasets = new Map(names.filter(({ name }) => drawn.has(name)).map(({ name }) => [name, dataset(name, colourOf(key, name))]));
  const others = dataset("(others)", GREY);
  periods.forEach(([, own], at) => own.forEach((row) => ((datasets.get(row[key]) ?? others).data[at] += row[measure])));
  const isCost = measure === "usd";
  const unpriced = isCost ? periods.map(([, own]) => total(own).unpriced) : [];
  drawBars("timeline", periods.map(([name]) => name), [...datasets.values(), others], isCost ? dollars : brief, { unpriced });
  byId("unpriced").textContent = isCost && sum.unpriced > 0 ? `▲ marks the ${count(sum.unpriced, "token")} with no price, on the right axis.` : "";

  const nameCell = (name) => {
    const swatch = element("span", "", "swatch");
    swatch.style.background = drawn.has(name) ? colourOf(key, name) : GREY;
    const choose = () => {
      byId(key).value = name;
      byId(key).focus();
      draw();
    };
    return button([swatch, name], choose);
  };
  const heading = { model: "Model", runtime: "Agent", project: "Project" }[key];
  fillTable("names", heading, names.map((own) => [nameCell(own.name), own]), sum);
  const outside = span().map((day, at) => day && periodOf(dayAt(Date.parse(day) + (at ? DAY : -DAY)), period));
  const periodLine = ([name, own]) => [outside.includes(name) ? `${name} (part)` : name, total(own)];
  fillTable("periods", { day: "Day", week: "Week from", month: "Month" }[period], periods.map(periodLine).reverse(), sum);
}

function drawFigures(rows) {
  const sum = total(rows);
  const measure = sum.usd > 0 && sum.unpriced < sum.tokens / 10 ? "usd" : "tokens";
  const [top] = ranked(rows, "project", measure);
  const activeDays = new Set(rows.filter((row) => row.tokens > 0 && row.day !== UNKNOWN).map((row) => row.day)).size;
  const figures = [
    ["Tokens", tokensOf(sum, brief), tokensOf(sum)],
    ["At list prices, not a bill", priceOf(sum), sum.unpriced > 0 ? `${brief(sum.unpriced)} tokens unpriced` : ""],
    ["Sessions", number(sessions.length), `on ${count(activeDays, "day")}`],
    ["Top project", lastName(top?.name) ?? "–", sum[measure] > 0 ? `${Math.round((100 * top[measure]) / sum[measure])}% of ${measure === "usd" ? "cost" : "tokens"}` : ""],
  ];
  const card = ([name, figure, note]) => element("div", [element("dt", name), element("dd", figure), element("dd", note, "soft")]);
  byId("figures").replaceChildren(...figures.map(card));
}

function explain(session) {
  const { started, runtime, project, model, input, cached, losses, stride, cut } = session;
  byId("session").textContent = `Session ${session.id}`;
  const about = [started, runtime, project, model, `${tokensOf(session)} tokens`, session.price && `${session.price} at list prices`];
  byId("about").textContent = [...about, cut && "only a part of the session"].filter(Boolean).join(" · ");
  const line = ([text, remedy, percent, usd]) => {
    const share = element("strong", usd === null ? `${percent}% of tokens ` : `${percent}%, ${dollars(usd)} `);
    return element("li", [share, data.texts[text], element("div", data.texts[remedy], "soft")]);
  };
  byId("findings").replaceChildren(...session.findings.map(line));
  const lost = losses.reduce((sum, times) => sum + times, 0);
  byId("losses").textContent = lost > 0 ? `The cache was lost ${count(lost, "time")}.` : "";
  byId("context").parentNode.hidden = input.length === 0;
  byId("why").showModal();
  const uncached = (isLost) => input.map((tokens, at) => (losses[at] > 0 === isLost ? tokens - cached[at] : 0));
  const datasets = [
    { label: "cached input", data: cached, backgroundColor: "#b8c4d0" },
    { label: "other input", data: uncached(false), backgroundColor: "#5b6b7b" },
    { label: "cache lost", data: uncached(true), backgroundColor: "#c2182b" },
  ];
  const title = stride > 1 ? `request (of each ${stride}, a cache loss or the largest)` : "request";
  drawBars("context", input.map((_, at) => at * stride + 1), datasets, brief, { title, hasLegend: true });
}

const COLUMNS = [
  ["Started", "started", "", (line) => button(line.started ?? line.id, () => explain(line.whole))],
  ["Project", "project", "", (line) => lastName(line.project)],
  ["Agent", "runtime", "wide", (line) => line.runtime],
  ["Model", "model", "wide", (line) => line.model],
  ["Requests", "requests", "figure wide", (line) => line.requests && number(line.requests)],
  ["Tokens", "tokens", "figure", (line) => tokensOf(line)],
  ["List est.", "costRank", "figure", priceOf],
].filter(([, field]) => data.hasPrices || field !== "costRank");
const order = { field: "tokens", sign: -1, shown: PAGE_ROWS };
// The sessions that pass the filters, each with the figures of the part that does.
let sessions = [];

function selectSessions(rows) {
  const groups = groupBy(rows, (row) => `${row.runtime} ${row.session}`);
  sessions = data.sessions.flatMap((whole) => {
    const own = groups.get(`${whole.runtime} ${whole.id || UNKNOWN}`) ?? groups.get(`${UNKNOWN} ${whole.id || UNKNOWN}`) ?? [];
    const { id, started, project, runtime, model } = whole;
    const sum = total(own);
    // A cost's rank is a pair, so that a session which is mostly unpriced is above all others.
    const costRank = [sum.unpriced > sum.tokens / 2 ? sum.unpriced : 0, (sum.usd * sum.tokens) / (sum.tokens - sum.unpriced || 1)];
    const requests = sum.tokens === whole.tokens ? whole.requests : null;
    return sum.tokens > 0 ? [{ whole, own, id, started, project, runtime, model, requests, costRank, ...sum }] : [];
  });
}

function searchText({ id, own }) {
  const month = (day) => (day === UNKNOWN ? "" : monthName(new Date(day)));
  return [id, ...own.flatMap((row) => [row.day, month(row.day), row.project, row.model, row.runtime])].join(" ").toLowerCase();
}

function listSessions() {
  const words = valueOf("search").toLowerCase().split(/\s+/).filter(Boolean);
  const fits = (line) => words.every((word) => (line.text ??= searchText(line)).includes(word));
  const compareOne = (a, b) => (a === null) - (b === null) || order.sign * ((a > b) - (a < b));
  const compare = (a, b) => (Array.isArray(a) ? compareOne(a[0], b[0]) || compareOne(a[1], b[1]) : compareOne(a, b));
  const found = sessions.filter(fits).sort((a, b) => compare(a[order.field], b[order.field]));
  const sum = total(found);
  byId("count").textContent = count(found.length, "session") + (words.length ? `: ${tokensOf(sum)} tokens, ${priceOf(sum)}` : "");
  byId("more").hidden = found.length <= order.shown;
  const cells = (line) => COLUMNS.map(([, , kind, cell]) => element("td", cell(line) ?? "–", kind));
  byId("sessions").replaceChildren(...found.slice(0, order.shown).map((line) => element("tr", cells(line))));
  const direction = order.sign < 0 ? "descending" : "ascending";
  COLUMNS.forEach(([, field], at) => (byId("headings").cells[at].ariaSort = field === order.field ? direction : null));
}

function draw() {
  const chosen = Object.fromEntries(FILTERS.map((id) => [id, valueOf(id)]));
  // As in `sum`, usage with no known time stays in every window.
  const isInDates = (day) => day === UNKNOWN || (day >= chosen.from && (!chosen.through || day <= chosen.through));
  const rows = allRows.filter((row) => isInDates(row.day) && KEYS.every((key) => !chosen[key] || row[key] === chosen[key]));
  const active = FILTERS.filter((id) => chosen[id]).map((id) => `${id === "runtime" ? "agent" : id} ${chosen[id]}`);
  byId("filtered").textContent = active.length ? `Filtered: ${active.join(", ")}. That is ${tokensOf(total(rows))} of ${tokensOf(total(allRows))} tokens.` : "";
  selectSessions(rows);
  drawFigures(rows);
  drawTimeline(rows);
  listSessions();
}

function describePage() {
  const dates = days.length ? `Usage from ${days[0]} through ${days.at(-1)}` : "No dated usage";
  const about = [dates + (data.zone ? `, ${data.zone}` : ""), data.made && `made ${data.made}`].filter(Boolean).join(" · ");
  const selection = [data.window, data.conditions].filter(Boolean).join(" · ");
  byId("window").textContent = about + (selection && `\nThis page holds a selection: ${selection}`);
  byId("verdict").textContent = `The whole page: ${data.headline.split("\n")[0]}.`;
  for (const id of ["headline", "price"]) byId(id).textContent = data[id];
  const gap = ([code, times, meaning, next]) => [element("strong", `${code} × ${number(times)}: `), meaning, element("div", `Next: ${next}`, "soft")];
  const missing = [...data.gaps.map(gap), data.lost].filter(Boolean);
  byId("gaps").append(...(missing.length ? missing : ["No gap is open."]).map((text) => element("li", text)));
  byId("gaps").append(...data.limits.map((text) => element("li", text, "soft")));
}

for (const [heading, field, kind] of COLUMNS) {
  const sort = () => {
    Object.assign(order, { field, sign: field === order.field ? -order.sign : -1 });
    listSessions();
  };
  byId("headings").append(element("th", button(heading, sort), kind));
}
for (const key of KEYS) {
  byId(key).append(new Option("all", ""));
  for (const name of ranks[key].keys()) byId(key).append(new Option(name, name));
}
byId("more").onclick = () => {
  order.shown += 10 * PAGE_ROWS;
  listSessions();
};
byId("clear").onclick = () => {
  byId("filters").reset();
  draw();
};
byId("search").oninput = listSessions;
if (Date.parse(days.at(-1)) - Date.parse(days[0]) > 200 * DAY) byId("period").value = "week";
for (const control of [...[...FILTERS, "measure", "key", "period"].map(byId), isDark]) control.onchange = draw;
describePage();
// A browser restores the controls after Back and Forward, but only once the scripts have run.
addEventListener("pageshow", draw);
