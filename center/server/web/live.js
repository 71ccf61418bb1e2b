// Polls the center's status and shows it. Names reach the page only through textContent.

const PAUSE_MS = 1000;
const PATIENCE_MS = 5000;
const MOST_POINTS = 600;
const UNFINISHED = ["running", "waiting"];

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const short = (number) => String(Number(number.toPrecision(3)));
const bytes = (traffic) => traffic.bytes_up + traffic.bytes_down;

function size(number) {
  const rounded = Number(short(number));
  const power = Math.min(Math.floor(Math.log10(Math.max(rounded, 1)) / 3), 4);
  return `${short(rounded / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function score(job, error) {
  if (error == null) return "–";
  return job.settings.task === "regress" ? short(error) : `${short(100 * error)}%`;
}

function method({ strategy, learner, epsilon }) {
  const usesLearner = ["personalized", "centralized"].includes(strategy);
  const target = epsilon == null ? "" : `, to an error of ${short(100 * epsilon)}%`;
  return `${strategy}${usesLearner ? ` with ${learner}` : ""}${target}`;
}

// Text that has not changed is left alone, so that a reader's selection survives.
function fill(root, values) {
  for (const element of root.querySelectorAll("[data-field]")) {
    const text = values[element.dataset.field];
    if (text !== undefined && element.textContent !== text) element.textContent = text;
  }
  if (values.state) root.dataset.state = values.state;
}

function fillRows(body, template, rows) {
  for (let n = body.rows.length; n < rows.length; n++) body.append(template.content.cloneNode(true));
  for (let n = body.rows.length; n > rows.length; n--) body.deleteRow(-1);
  [...body.rows].forEach((row, i) => fill(row, rows[i]));
}

let trail = { job: null, points: [] };

function showCurve(job) {
  if (trail.job !== job.job) trail = { job: job.job, points: [] };
  const sent = bytes(job.totals);
  if (job.error != null && sent !== trail.points.at(-1)?.[0]) trail.points.push([sent, job.error]);
  if (trail.points.length > MOST_POINTS) trail.points = trail.points.filter((_, i) => i % 2 === 0);
  const { points } = trail;
  $("curve").hidden = points.length < 2;
  if (points.length < 2) return;
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const top = 1.1 * Math.max(...points.map(([, error]) => error)) || 0.01;
  const places = points.map(([x, y]) => [(100 * (x - first)) / (last - first), 100 - (100 * y) / top]);
  $("curve").querySelector("polyline").setAttribute("points", places.join(" "));
  fill($("curve"), { top: score(job, top), first: size(first), last: size(last) });
}

function describe(job) {
  return {
    job: job.job,
    state: job.state,
    method: method(job.settings),
    detail: job.detail,
    round: count(job.round),
    rows: count(job.totals.rows_sent),
    bytes: size(bytes(job.totals)),
  };
}

function showCurrent(job) {
  $("idle").hidden = Boolean(job);
  $("current").hidden = $("history").hidden = !job;
  document.title = job ? `${job.state} · copac center` : "copac center";
  if (!job) return;
  fill($("current"), {
    ...describe(job),
    estimate: job.estimate,
    step: count(job.step),
    round: job.round ? `of round ${count(job.round)}` : "of the set-up",
    error: score(job, job.error),
    messages: `in ${count(job.totals.messages)} messages`,
    up: `${size(job.totals.bytes_up)} from sites`,
  });
  showCurve(job);
}

function show({ players, jobs }) {
  // Jobs run in the order of the list, so the first unfinished one is the one in hand.
  const inHand = jobs.find((job) => UNFINISHED.includes(job.state));
  showCurrent(inHand ?? jobs.at(-1));
  fillRows($("jobs"), $("job"), jobs.map(describe).reverse());
  const absentFirst = players.toSorted((a, b) => a.connected - b.connected);
  fillRows($("players"), $("player"), absentFirst.map(({ name, connected, rows, traffic }) => ({
    name,
    state: connected ? "connected" : "absent",
    held: count(rows),
    rows: inHand ? count(traffic.rows_sent) : "–",
    up: inHand ? size(traffic.bytes_up) : "–",
    down: inHand ? size(traffic.bytes_down) : "–",
  })));
  const present = players.filter((player) => player.connected).length;
  $("attendance").textContent = `${count(present)} of ${count(players.length)} connected`;
  document.querySelector("main").hidden = false;
}

function showLink(state, fault = "") {
  if ($("link").textContent !== state) $("link").textContent = state;
  if ($("fault").textContent !== fault) $("fault").textContent = fault;
  $("link").dataset.state = state;
  $("fault").hidden = !fault;
  document.body.classList.toggle("stale", Boolean(fault));
  if (!fault) return;
  // With no word from the center, nobody can say that a job runs or that a player is there.
  document.title = `${state} · copac center`;
  for (const element of document.querySelectorAll("main [data-state]")) {
    if ([...UNFINISHED, "connected"].includes(element.dataset.state)) fill(element, { state: "unknown" });
  }
}

async function fetchStatus() {
  const response = await fetch("status.json", { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return "locked";
  return response.ok ? response.json() : "offline";
}

async function poll() {
  const status = await fetchStatus().catch(() => "offline");
  setTimeout(poll, PAUSE_MS);
  if (status === "locked") {
    showLink(status, "The center no longer accepts this page's token. Open the link that it printed when it started.");
  } else if (status === "offline") {
    showLink(status, "The center does not answer. These are the last figures that it gave; this page keeps trying.");
  } else {
    show(status);
    showLink("live");
  }
}

history.replaceState(null, "", location.pathname); // keeps the token out of the address bar
poll();
