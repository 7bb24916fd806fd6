"use strict";
// Names come from captures, so they only ever go into the page as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const COLOURS = ["#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#b07aa1", "#76b7b2", "#edc948", "#9c9c9c"];
const PAGE_ROWS = 50;
const UNKNOWN = "(unknown)";
const number = new Intl.NumberFormat("en-US").format;
const brief = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;
const isDark = matchMedia("(prefers-color-scheme: dark)");

function element(tag, content, className = "") {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(content);
  return node;
}

// `unpriced` has the tokens without a price under each label, which are drawn against an axis of their own.
function drawBars(id, labels, datasets, format, title, unpriced = []) {
  Chart.getChart(id)?.destroy();
  Chart.defaults.color = isDark.matches ? "#9ba5b1" : "#57606a";
  Chart.defaults.borderColor = isDark.matches ? "#363c44" : "#d8dee4";
  const label = (item) => `${item.dataset.label}: ${(item.dataset.type ? brief : format)(item.raw)}`;
  datasets.forEach((set, at) => Object.assign(set, { backgroundColor: COLOURS[at], maxBarThickness: 60 }));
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
      interaction: { mode: "index", intersect: false },
      plugins: { legend: { labels: { boxWidth: 12 } }, tooltip: { filter: (item) => item.raw > 0, callbacks: { label } } },
      scales: {
        x: { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, autoSkipPadding: 16 }, title: { display: !!title, text: title } },
        y: { stacked: true, ticks: { callback: (value) => format(value) } },
        unpriced: { display: hasUnpriced, position: "right", beginAtZero: true, grid: { display: false }, ticks: { callback: (value) => brief(value) } },
      },
    },
  });
}

// A week is named by its Monday.
function periodOf(day) {
  if (day === null || Number.isNaN(Date.parse(day))) return UNKNOWN;
  if (byId("period").value === "month") return day.slice(0, 7);
  const date = new Date(day);
  if (byId("period").value === "week") date.setUTCDate(date.getUTCDate() - ((date.getUTCDay() + 6) % 7));
  return date.toISOString().slice(0, 10);
}

// Idle days are shown too, unless a wrong date would make thousands of them.
const days = [...new Set(data.rows.map((row) => row[0][0]))].filter((day) => day !== null).sort();
const [firstDay, lastDay, DAY] = [Date.parse(days[0]), Date.parse(days.at(-1)), 864e5];
for (let time = firstDay; time < lastDay && lastDay - firstDay < 2000 * DAY; time += DAY) {
  days.push(new Date(time).toISOString().slice(0, 10));
}

function drawTimeline() {
  const [measure, key] = [+byId("measure").value, +byId("key").value];
  const isCost = measure === 2;
  const plainName = (row) => row[0][key] ?? UNKNOWN;
  const recorded = new Set(data.rows.filter((row) => isCost && row[4]).map(plainName));
  const nameOf = (row) => plainName(row) + (recorded.has(plainName(row)) ? " †" : "");
  const sums = new Map();
  for (const row of data.rows) sums.set(nameOf(row), (sums.get(nameOf(row)) ?? 0) + row[measure]);
  const names = [...sums.keys()].filter((name) => sums.get(name) > 0).sort((a, b) => sums.get(b) - sums.get(a));
  if (names.length > COLOURS.length) names.splice(COLOURS.length - 1, Infinity, "(others)");
  const rows = data.rows.filter((row) => row[measure] > 0);
  const labels = [...new Set([...days.toSorted(), ...data.rows.filter((row) => row[1] > 0).map((row) => row[0][0])].map(periodOf))];
  const places = new Map(labels.map((label, at) => [label, at]));
  const datasets = names.map((label) => ({ label, data: labels.map(() => 0) }));
  for (const row of rows) datasets.at(names.indexOf(nameOf(row))).data[places.get(periodOf(row[0][0]))] += row[measure];
  const unpriced = labels.map(() => 0);
  for (const row of data.rows.filter((row) => isCost && row[3] > 0)) unpriced[places.get(periodOf(row[0][0]))] += row[3];
  drawBars("timeline", labels, datasets, isCost ? dollars : brief, undefined, unpriced);
}

const tokensOf = (session) => (session.partial ? "≥" : "") + number(session.tokens);

function explain(session) {
  const { started, runtime, project, model, input, cached, stride } = session;
  byId("session").textContent = `Session ${session.id}`;
  const about = [started, runtime, project, model, `${tokensOf(session)} tokens`];
  byId("about").textContent = about.filter(Boolean).join(" · ");
  const line = ([text, tokens]) => element("li", `${Math.round((100 * tokens) / session.tokens)}% ${data.texts[text]}`);
  byId("findings").replaceChildren(...session.findings.map(line));
  byId("context").parentNode.hidden = input.length === 0;
  byId("why").showModal();
  const datasets = [
    { label: "cached input", data: cached },
    { label: "other input", data: input.map((tokens, at) => tokens - cached[at]) },
  ];
  const title = stride > 1 ? `request (the largest of each ${stride})` : "request";
  drawBars("context", input.map((_, at) => at * stride + 1), datasets, brief, title);
}

function opener(session) {
  return Object.assign(element("button", session.started ?? session.id), { onclick: () => explain(session) });
}

const COLUMNS = [
  ["Started", "started", "", opener],
  ["Project", "project", "", (session) => session.project?.split(/[\\/]/).at(-1)],
  ["Runtime", "runtime", "wide", (session) => session.runtime],
  ["Model", "model", "wide", (session) => session.model],
  ["Requests", "requests", "figure wide", (session) => session.requests && number(session.requests)],
  ["Tokens", "tokens", "figure", tokensOf],
  ["List est.", "costRank", "figure", (session) => session.price],
].filter(([, field]) => data.hasPrices || field !== "costRank");
const order = { field: "tokens", sign: -1, shown: PAGE_ROWS };

function listSessions() {
  const words = byId("search").value.toLowerCase();
  const fits = (one) => [one.id, one.project, one.model, one.runtime].some((name) => name?.toLowerCase().includes(words));
  const compareOne = (a, b) => (a === null) - (b === null) || order.sign * ((a > b) - (a < b));
  // A cost's rank is a pair, so that a session which is mostly unpriced is above all others.
  const compare = (a, b) => (Array.isArray(a) ? compareOne(a[0], b[0]) || compareOne(a[1], b[1]) : compareOne(a, b));
  const sessions = data.sessions.filter(fits).sort((a, b) => compare(a[order.field], b[order.field]));
  byId("count").textContent = `${number(sessions.length)} session${sessions.length === 1 ? "" : "s"}`;
  byId("more").hidden = sessions.length <= order.shown;
  byId("sessions").replaceChildren();
  for (const session of sessions.slice(0, order.shown)) {
    byId("sessions").insertRow().append(...COLUMNS.map(([, , kind, cell]) => element("td", cell(session) ?? "–", kind)));
  }
  const direction = order.sign < 0 ? "descending" : "ascending";
  COLUMNS.forEach(([, field], at) => (byId("headings").cells[at].ariaSort = field === order.field ? direction : null));
}

for (const [heading, field, kind] of COLUMNS) {
  const onclick = () => {
    Object.assign(order, { field, sign: field === order.field ? -order.sign : -1 });
    listSessions();
  };
  byId("headings").append(element("th", Object.assign(element("button", heading), { onclick }), kind));
}
for (const id of ["headline", "window", "price"]) byId(id).textContent = data[id];
const gaps = data.gaps.map(([code, count, meaning, next]) => `${code} × ${number(count)}: ${meaning} ${next}`);
const missing = [...gaps, data.lost].filter(Boolean);
byId("gaps").append(...(missing.length ? missing : ["No gap is open."]).map((text) => element("li", text)));
byId("gaps").append(...data.limits.map((text) => element("li", text, "soft")));
byId("more").onclick = () => {
  order.shown += 4 * PAGE_ROWS;
  listSessions();
};
byId("search").oninput = listSessions;
if (days.length > 200) byId("period").value = "week";
for (const control of [byId("measure"), byId("key"), byId("period"), isDark]) control.onchange = drawTimeline;
drawTimeline();
listSessions();
