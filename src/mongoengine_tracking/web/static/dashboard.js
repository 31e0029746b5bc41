"use strict";

// The server renders the whole page. This script adds four things, each in a section below:
// refreshing the panels, reading a chart's values, the behaviour of the forms, and CSV downloads.

// Refreshing the panels
//
// Each panel is refreshed at its own interval. A cheap status request also runs every two seconds,
// so that every panel learns of an outage quickly, however seldom it is refreshed.

const POLL_INTERVAL_MS = 2000;
const STATUS_TIMEOUT_MS = 6000;
const PANEL_TIMEOUT_MS = 120000;
const CSV_TIMEOUT_MS = 900000;
// A browser opens six connections to a host, and the status request needs one of them.
const MAX_PARALLEL_REFRESHES = 4;
const SIGNED_OUT = "You are signed out.";
const NO_ANSWER = "The server is not answering.";

const statusUrl = document.querySelector("main").dataset.status;
const rangeForm = document.querySelector("#range");
const panels = [...document.querySelectorAll("[data-source]")].map((element) => {
  const interval = element.dataset.seconds * 1000;
  const hasFailed = element.classList.contains("failed");
  return {
    element,
    interval,
    markup: null, // The HTML of the last refresh.
    updatedAt: hasFailed ? null : new Date(),
    dueAt: hasFailed ? 0 : Date.now() + interval, // 0 means at the next poll.
    requestedAt: null, // When the refresh that is under way began.
  };
});

// Fetches from the dashboard. A failure throws an error whose message can be shown.
async function request(url, timeout) {
  let response, body;
  try {
    response = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(timeout) });
    body = await response.blob();
  } catch {
    throw new Error(NO_ANSWER);
  }
  const isFromDashboard = response.headers.has("Tracking-Dashboard");
  if (isFromDashboard && response.ok) return { body, headers: response.headers };
  // A redirect (whose status is 0), or a successful page that is not the dashboard's, is a login.
  if (response.status < 400 || [401, 403].includes(response.status)) throw new Error(SIGNED_OUT);
  throw new Error(isFromDashboard ? await body.text() : NO_ANSWER);
}

async function requestText(url, timeout) {
  const { body } = await request(url, timeout);
  return body.text();
}

// Shows a problem in a panel. An empty string removes the problem.
function showProblem(panel, problem) {
  const when = panel.updatedAt?.toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
  panel.element.classList.toggle("failed", Boolean(problem));
  panel.element.querySelector(".problem").textContent =
    problem && when ? `${problem} Last updated ${when}.` : problem;
}

// Replaces a panel's HTML, and restores its focus, picked bar, open table and scroll position.
function redraw(body, markup) {
  const focusables = () => [...body.querySelectorAll("a[href], summary, [tabindex]")];
  const focused = document.activeElement;
  const focusedIndex = focusables().indexOf(focused);
  const pickedIndex = focusables().indexOf(body.querySelector(".picked"));
  const tableWasOpen = body.querySelector("details")?.open;
  const scrollTop = body.querySelector(".scrolls")?.scrollTop;

  body.innerHTML = markup;

  if (tableWasOpen) body.querySelector("details").open = true;
  body.querySelector(".scrolls")?.scrollTo(0, scrollTop);
  if (focusedIndex >= 0) {
    // A link may have moved within its ranking, so it is found by its address.
    const sameLink = focused.href && focusables().find((element) => element.href === focused.href);
    (sameLink || focusables()[focusedIndex])?.focus({ preventScroll: true });
  }
  const picked = focusables()[pickedIndex];
  if (picked?.matches(".bar")) pickBar(picked);
}

function hasSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

async function refresh(panel) {
  panel.requestedAt = Date.now();
  panel.dueAt = Infinity;
  try {
    const markup = await requestText(panel.element.dataset.source, PANEL_TIMEOUT_MS);
    const body = panel.element.querySelector(".body");
    const hasChanged = markup !== panel.markup;
    // New HTML would clear the visitor's selection, so the panel tries again at the next poll.
    const isPaused = hasChanged && hasSelection(body);
    panel.element.classList.toggle("paused", isPaused);
    if (isPaused) {
      panel.dueAt = 0;
    } else {
      if (hasChanged) redraw(body, markup);
      panel.markup = markup;
      panel.updatedAt = new Date();
    }
    showProblem(panel, "");
  } catch (error) {
    showProblem(panel, error.message);
  }
  panel.requestedAt = null;
  // The interval starts when the refresh ends, so that a slow panel does not load without a pause.
  panel.dueAt = Math.min(panel.dueAt, Date.now() + panel.interval);
}

// Asks for the status, shows any problem, and refreshes the panels that are due.
async function poll() {
  const heading = document.querySelector("#heading");
  let status = { heading: heading.textContent, away: {} };
  let requestProblem = "";
  try {
    status = JSON.parse(await requestText(statusUrl, STATUS_TIMEOUT_MS));
  } catch (error) {
    requestProblem = error.message;
  }
  const outages = new Map(Object.entries(status.away)); // A message for each source that is down.
  const [firstOutage = ""] = outages.values();
  showBanners(requestProblem || firstOutage);

  const isNewDay = status.heading !== heading.textContent;
  if (isNewDay) {
    heading.textContent = status.heading;
    if (status.first) rangeForm.elements.first.defaultValue = status.first;
    rangeForm.elements.last.defaultValue = status.last;
  }

  for (const panel of [...panels].sort((a, b) => a.dueAt - b.dueAt)) {
    const problem = requestProblem || outages.get(panel.element.dataset.name);
    if (problem || isNewDay) panel.dueAt = 0;
    if (problem) showProblem(panel, problem);
    else refreshIfDue(panel);
  }
}

function showBanners(problem) {
  document.querySelector("#sign-in").hidden = problem !== SIGNED_OUT;
  const alert = document.querySelector("#alert");
  const message = problem === SIGNED_OUT ? "" : problem;
  // A screen reader would announce the alert again each time that it is set.
  if (alert.textContent !== message) alert.textContent = message;
}

function refreshIfDue(panel) {
  if (panel.requestedAt) {
    if (Date.now() - panel.requestedAt > STATUS_TIMEOUT_MS) showProblem(panel, "Still loading.");
    return;
  }
  const underWay = panels.filter(({ requestedAt }) => requestedAt).length;
  if (panel.dueAt <= Date.now() && underWay < MAX_PARALLEL_REFRESHES) refresh(panel);
}

async function keepPolling() {
  if (!document.hidden) await poll();
  setTimeout(keepPolling, POLL_INTERVAL_MS);
}
if (statusUrl) setTimeout(keepPolling, POLL_INTERVAL_MS);

// Reading a chart
//
// The bar under the pointer, or with the focus, is "picked", and the caption shows its values. A
// chart is a single stop for the Tab key, and the arrow keys move between its bars.

// Picks a bar. With null for the bar, the figure's caption goes back to its summary.
function pickBar(bar, figure = bar.closest("figure")) {
  const caption = figure.querySelector("figcaption");
  figure.querySelector(".picked")?.classList.remove("picked");
  caption.textContent = bar ? bar.querySelector("title").textContent : caption.dataset.summary;
  if (!bar) return;
  figure.querySelector('[tabindex="0"]').tabIndex = -1;
  bar.tabIndex = 0;
  bar.classList.add("picked");
}

function pickBarAtPointer(event) {
  const plot = event.target.closest(".plot");
  if (!plot) return;
  const bars = plot.querySelectorAll(".bar");
  const { left, width } = plot.getBoundingClientRect();
  const bar = bars[Math.floor(((event.clientX - left) / width) * bars.length)];
  if (bar) pickBar(bar);
}

function leavePlot(event) {
  const plot = event.target.closest(".plot");
  // A bar that was touched stays picked after the finger lifts, so that its values can be read.
  if (!plot || event.pointerType === "touch" || plot.contains(event.relatedTarget)) return;
  pickBar(plot.querySelector(":focus"), plot.closest("figure"));
}

document.addEventListener("pointerdown", pickBarAtPointer);
document.addEventListener("pointermove", pickBarAtPointer);
document.addEventListener("pointerout", leavePlot);
document.addEventListener("focusout", leavePlot);
document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".bar")) pickBar(target);
});
document.addEventListener("keydown", (event) => {
  if (!event.target.matches(".bar") || event.altKey || event.metaKey) return;
  const bars = [...event.target.parentNode.querySelectorAll(".bar")];
  const index = bars.indexOf(event.target);
  const indexByKey = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: bars.length - 1 };
  const nextIndex = indexByKey[event.key];
  if (nextIndex === undefined) return;
  event.preventDefault();
  bars[nextIndex]?.focus();
});

// The forms

function isEdited(name) {
  return rangeForm.elements[name].value !== rangeForm.elements[name].defaultValue;
}

// New dates reset "By" to auto, unless the visitor has also chosen a unit on this page.
let hasChosenUnit = false;
rangeForm.addEventListener("change", ({ target }) => {
  if (target.name === "by") hasChosenUnit = true;
  if (target.type === "date" && !hasChosenUnit) rangeForm.elements.by.value = "";
});
rangeForm.addEventListener("formdata", ({ formData }) => {
  // Unedited dates only show the preset. Sending them would replace it with a fixed range.
  if (isEdited("first") || isEdited("last")) return;
  formData.delete("first");
  formData.delete("last");
});

// Returns the zone and the unit if they were chosen but not yet submitted. They go along with the
// next link or search.
function unsentChoices() {
  const names = [];
  if (isEdited("zone")) names.push("zone");
  if (hasChosenUnit) names.push("by");
  return names.map((name) => [name, rangeForm.elements[name].value]);
}
document.querySelector("[role=search]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of unsentChoices()) formData.set(name, value);
});

function followWithUnsentChoices(link) {
  const url = new URL(link.href);
  for (const [name, value] of unsentChoices()) url.searchParams.set(name, value);
  location.assign(url);
}

// The Back button may restore the page as it was left, with the values that led away from it.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.forms) form.reset();
  hasChosenUnit = false;
});

// Downloading a CSV
//
// The file is fetched before it is saved, so that a failure leaves a message and no broken file.

const downloadMessage = document.querySelector("#download");

async function download(link) {
  downloadMessage.textContent = "Preparing the CSV…";
  try {
    const { body, headers } = await request(link.href, CSV_TIMEOUT_MS);
    const file = document.createElement("a");
    file.download = decodeURIComponent(headers.get("Content-Disposition").split("UTF-8''")[1]);
    file.href = URL.createObjectURL(body);
    file.click();
    setTimeout(() => URL.revokeObjectURL(file.href), CSV_TIMEOUT_MS);
    downloadMessage.textContent = "";
  } catch (error) {
    downloadMessage.textContent = `The CSV was not downloaded. ${error.message}`;
  }
}

document.addEventListener("click", (event) => {
  downloadMessage.textContent = "";
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  if (link.hasAttribute("download")) {
    event.preventDefault();
    download(link);
  } else if (link.matches("[href^='?']") && unsentChoices().length) {
    event.preventDefault();
    followWithUnsentChoices(link);
  }
});
