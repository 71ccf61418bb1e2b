// Polls the center's status and shows it. Names reach the page only through textContent.

const PAUSE_MS = 1000;
const PATIENCE_MS = 5000;
const MOST_POINTS = 600;
const MOST_NAMES = 8;
const UNFINISHED = ["running", "waiting", "awaiting approval"];
const SHORTFALLS = { 1: "no better than guessing", 2: "ranks risk only", 4: "in doubt" }; // by Skill

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en-US");
const short = (number) => number.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const bytes = (traffic) => traffic.bytes_up + traffic.bytes_down;

function size(number) {
  const rounded = Number(number.toPrecision(3));
  const power = Math.min(Math.floor(Math.log10(Math.max(rounded, 1)) / 3), 4);
  return `${short(rounded / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function names(sites) {
  const more = sites.length > MOST_NAMES ? ` and ${count(sites.length - MOST_NAMES)} more` : "";
  return sites.slice(0, MOST_NAMES).join(", ") + more;
}

function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${count(Math.floor(whole / 3600))} h ${Math.floor((whole % 3600) / 60)} min`;
}

// In the reader's time zone, with the date unless it is today's.
function moment(seconds) {
  const date = new Date(1000 * seconds);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString("en-GB", today ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" });
}

function score(job, error) {
  if (error == null) return "–";
  return job.settings.task === "regress" ? short(error) : `${short(100 * error)}%`;
}

function method({ kind, family, strategy, learner, epsilon, sensitivity, study }) {
  if (study) return `study${study.title && ` “${study.title}”`}: ${names(study.analyses.map(({ name }) => name))}`;
  if (kind && kind !== "train") return family ? `${family} ${kind}` : kind;
  const usesLearner = ["personalized", "centralized"].includes(strategy);
  const target = epsilon == null ? "" : `, to an error of ${short(100 * epsilon)}%`;
  const flagging = sensitivity ? `, to a sensitivity of ${Number((100 * sensitivity).toPrecision(12))}%` : "";
  return `${strategy}${usesLearner ? ` with ${learner}` : ""}${target}${flagging}`;
}

// Text that has not changed is left alone, so that a reader's selection survives.
function fill(root, values) {
  for (const element of root.querySelectorAll("[data-field]")) {
    const text = values[element.dataset.field];
    if (text !== undefined && element.textContent !== text) element.textContent = text;
  }
  const link = root.querySelector("[data-report]");
  if (link && values.report) link.setAttribute("href", values.report);
  else if (link && values.report === "") link.removeAttribute("href");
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

// A job is a plain "done" only if it kept every site, met its target and beat a constant guess.
function verdict({ state, dropped, uncertified, unapproved, skill, failed_stages: failed }) {
  if (state === "waiting" && unapproved.length) return "awaiting approval";
  if (state !== "done") return state;
  if (failed.length) return "analysis failed";
  const shortfalls = [dropped.length && "site dropped", uncertified.length && "target missed", SHORTFALLS[skill]];
  return shortfalls.filter(Boolean).join(", ") || state;
}

function findings({ auc, rmse, error, baseline_error: baseline }) {
  const print = rmse ? short : (share) => `${short(100 * share)}%`;
  const guess = baseline == null ? "" : `, where always guessing gives ${print(baseline)}`;
  return `${auc ? `AUC ${short(auc.value)}. ` : ""}${rmse ? "RMSE" : "Error"} ${print(rmse?.value ?? error)}${guess}.`;
}

function details({ job, stage, needs, detail, participants, dropped, uncertified, unapproved, overall, cut_short: cutShort }) {
  const met = `${count(participants.length - uncertified.length)} of ${count(participants.length)}`;
  return [
    stage && `Analysis ${stage}.`,
    unapproved.length ? `Awaiting approval at ${names(unapproved)}.` : detail,
    ...needs,
    unapproved.length && `Someone there must run "copac pending", and then "copac approve ${job}".`,
    dropped.length && `Dropped ${names(dropped)}.`,
    uncertified.length && `Met the target at ${met} sites; missed at ${names(uncertified)}.`,
    overall && findings(overall),
    cutShort && "The byte budget cut learning short.",
  ].filter(Boolean).join("\n");
}

function elapsed({ submitted, started, ended }, now) {
  if (started) return ended ? `took ${duration(ended - started)}` : `for ${duration(now - started)}`;
  return submitted && !ended ? `waiting for ${duration(now - submitted)}` : "";
}

function describe(job, now) {
  const events = ["submitted", "started", "ended"].filter((event) => job[event]);
  const times = [...events.map((event) => `${event} ${moment(job[event])}`), elapsed(job, now)];
  return {
    job: job.job,
    report: job.state === "done" ? `reports/${encodeURIComponent(job.job)}` : "",
    state: verdict(job),
    method: method(job.settings),
    sites: names(job.participants),
    detail: details(job),
    times: times.filter(Boolean).join(" · "),
    when: events.length ? moment(job.started ?? job[events[0]]) : "–",
    took: elapsed(job, now),
    rows: count(job.totals.rows_sent),
    bytes: size(bytes(job.totals)),
  };
}

function whereabouts({ connected, job, since, drop_time: drop }, now) {
  if (connected) return job && `in job ${job}`;
  const left = since ? `left ${moment(since)}` : "";
  if (drop == null) return left;
  const when = drop > now ? `in ${duration(drop - now)}, at ${moment(drop)}` : "at its next step";
  return [left, `will be dropped from job ${job} ${when}`].filter(Boolean).join("; ");
}

function showCurrent(job, now) {
  $("idle").hidden = Boolean(job);
  $("current").hidden = $("history").hidden = !job;
  document.title = job ? `${verdict(job)} · copac center` : "copac center";
  if (!job) return;
  fill($("current"), {
    ...describe(job, now),
    estimate: job.estimate,
    step: count(job.step),
    round: job.round ? `of round ${count(job.round)}` : "of the set-up",
    error: score(job, job.error),
    messages: `in ${count(job.totals.messages)} messages`,
    up: `${size(job.totals.bytes_up)} from sites`,
  });
  $("step").hidden = !job.step;
  $("error").hidden = job.error == null;
  showCurve(job);
}

function show({ players, jobs, warnings, time: now }) {
  // The oldest job that has started is the one in hand; failing that, one that waits; or the last.
  const unfinished = jobs.filter((job) => UNFINISHED.includes(job.state));
  const last = jobs.toSorted((a, b) => a.ended - b.ended).at(-1);
  showCurrent(unfinished.find((job) => job.started) ?? unfinished[0] ?? last, now);
  const notice = warnings.join("\n");
  if ($("warnings").textContent !== notice) $("warnings").textContent = notice;
  fillRows($("jobs"), $("job"), jobs.map((job) => describe(job, now)).reverse());
  const absentFirst = players.toSorted((a, b) => a.connected - b.connected);
  fillRows($("players"), $("player"), absentFirst.map((player) => ({
    name: player.name,
    state: player.connected ? "connected" : "absent",
    detail: whereabouts(player, now),
    held: count(player.rows),
    rows: player.job ? count(player.traffic.rows_sent) : "–",
    up: player.job ? size(player.traffic.bytes_up) : "–",
    down: player.job ? size(player.traffic.bytes_down) : "–",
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
