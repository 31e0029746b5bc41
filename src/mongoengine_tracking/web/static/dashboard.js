"use strict";

// Keeping panels fresh. A cheap status request runs on a steady beat, so that every panel learns
// of trouble within seconds, however seldom it is read.

const BEAT_MS = 2000, STATUS_WAIT_MS = 6000, PANEL_WAIT_MS = 120000, CSV_WAIT_MS = 900000;
// A browser opens six connections to a host, and the status request needs one of them.
const MOST_AT_ONCE = 4;
const SIGNED_OUT = "You are signed out.", SILENT = "The server is not answering.";

const statusUrl = document.querySelector("main").dataset.status;
const range = document.querySelector("#range");
const panels = [...document.querySelectorAll("[data-source]")].map((element) => {
  const pace = element.dataset.seconds * 1000, failed = element.classList.contains("failed");
  return { element, pace, updated: failed ? null : new Date(), due: failed ? 0 : Date.now() + pace };
});

async function request(url, timeout) {
  let response, body;
  try {
    response = await fetch(url, { redirect: "manual", signal: AbortSignal.timeout(timeout) });
    body = await response.blob();
  } catch {
    throw new Error(SILENT);
  }
  const ours = response.headers.has("Tracking-Dashboard");
  if (ours && response.ok) return { body, headers: response.headers };
  // A redirect has the status 0. That, or a page that is not ours, comes from a login.
  if (response.status < 400 || [401, 403].includes(response.status)) throw new Error(SIGNED_OUT);
  throw new Error(ours ? await body.text() : SILENT);
}

async function ask(url, timeout) {
  const { body } = await request(url, timeout);
  return body.text();
}

function mark(panel, reason) {
  const when = panel.updated?.toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
  panel.element.classList.toggle("failed", Boolean(reason));
  panel.element.querySelector(".problem").textContent =
    reason && when ? `${reason} Last updated ${when}.` : reason;
}

// Replaces a panel's markup, and keeps the reader's place in it.
function redraw(body, markup) {
  const stops = () => [...body.querySelectorAll("a[href], summary, [tabindex]")];
  const active = document.activeElement, focused = stops().indexOf(active);
  const picked = stops().indexOf(body.querySelector(".picked"));
  const open = body.querySelector("details")?.open;
  const scrolled = body.querySelector(".scrolls")?.scrollTop;
  body.innerHTML = markup;
  if (open) body.querySelector("details").open = true;
  body.querySelector(".scrolls")?.scrollTo(0, scrolled);
  const same = active.href && stops().find((stop) => stop.href === active.href);
  if (focused >= 0) (same || stops()[focused])?.focus({ preventScroll: true });
  if (stops()[picked]?.matches(".bar")) pick(stops()[picked]);
}

function hasSelection(element) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(element, true);
}

async function refresh(panel) {
  panel.asked = Date.now();
  panel.due = Infinity;
  try {
    const markup = await ask(panel.element.dataset.source, PANEL_WAIT_MS);
    // New markup would clear a selection, so the panel waits, and asks again at the next beat.
    const body = panel.element.querySelector(".body"), changed = markup !== panel.markup;
    const paused = changed && hasSelection(body);
    panel.element.classList.toggle("paused", paused);
    if (paused) {
      panel.due = 0;
    } else {
      if (changed) redraw(body, markup);
      Object.assign(panel, { markup, updated: new Date() });
    }
    mark(panel, "");
  } catch (error) {
    mark(panel, error.message);
  }
  panel.asked = null;
  panel.due = Math.min(panel.due, Date.now() + panel.pace); // So a slow panel also rests.
}

async function check() {
  const heading = document.querySelector("#heading");
  let status = { heading: heading.textContent, away: {} }, trouble = "";
  try {
    status = JSON.parse(await ask(statusUrl, STATUS_WAIT_MS));
  } catch (error) {
    trouble = error.message;
  }
  const away = new Map(Object.entries(status.away)), newDay = status.heading !== heading.textContent;
  const [outage = ""] = away.values(), alert = document.querySelector("#alert");
  const news = trouble === SIGNED_OUT ? "" : trouble || outage;
  if (alert.textContent !== news) alert.textContent = news;
  if (newDay) {
    heading.textContent = status.heading;
    if (status.first) range.elements.first.defaultValue = status.first;
    range.elements.last.defaultValue = status.last;
  }
  document.querySelector("#sign-in").hidden = trouble !== SIGNED_OUT;

  for (const panel of [...panels].sort((a, b) => a.due - b.due)) {
    const reason = trouble || away.get(panel.element.dataset.name);
    if (reason || newDay) panel.due = 0;
    if (reason) mark(panel, reason);
    else if (panel.asked) {
      if (Date.now() - panel.asked > STATUS_WAIT_MS) mark(panel, "Still loading.");
    } else if (panel.due <= Date.now() && panels.filter((p) => p.asked).length < MOST_AT_ONCE) {
      refresh(panel);
    }
  }
}

async function beat() {
  if (!document.hidden) await check();
  setTimeout(beat, BEAT_MS);
}
if (statusUrl) setTimeout(beat, BEAT_MS);

// Reading a chart. It is one stop for Tab, and its caption shows the bar that is picked.

function pick(bar, figure = bar.closest("figure")) {
  const caption = figure.querySelector("figcaption");
  figure.querySelector(".picked")?.classList.remove("picked");
  caption.textContent = bar ? bar.querySelector("title").textContent : caption.dataset.summary;
  if (!bar) return;
  figure.querySelector('[tabindex="0"]').tabIndex = -1;
  bar.tabIndex = 0;
  bar.classList.add("picked");
}

function point(event) {
  const plot = event.target.closest(".plot");
  if (!plot) return;
  const bars = plot.querySelectorAll(".bar"), { left, width } = plot.getBoundingClientRect();
  const bar = bars[Math.floor(((event.clientX - left) / width) * bars.length)];
  if (bar) pick(bar);
}

function leave(event) {
  const plot = event.target.closest(".plot");
  if (!plot || event.pointerType === "touch" || plot.contains(event.relatedTarget)) return;
  pick(plot.querySelector(":focus"), plot.closest("figure"));
}

document.addEventListener("pointerdown", point);
document.addEventListener("pointermove", point);
document.addEventListener("pointerout", leave);
document.addEventListener("focusout", leave);
document.addEventListener("focusin", ({ target }) => target.matches(".bar") && pick(target));
document.addEventListener("keydown", (event) => {
  if (!event.target.matches(".bar") || event.altKey || event.metaKey) return;
  const bars = [...event.target.parentNode.querySelectorAll(".bar")], at = bars.indexOf(event.target);
  const to = { ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: bars.length - 1 }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  bars[to]?.focus();
});

// The forms. New dates get the grouping that suits them, unless one is chosen with them.

const isEdited = (name) => range.elements[name].value !== range.elements[name].defaultValue;
let grouped = false;
range.addEventListener("change", ({ target }) => {
  grouped ||= target.name === "by";
  if (target.type === "date" && !grouped) range.elements.by.value = "";
});
range.addEventListener("formdata", ({ formData }) => {
  // Dates that only show a preset must not replace it, or the range would stop moving with the days.
  if (isEdited("first") || isEdited("last")) return;
  formData.delete("first");
  formData.delete("last");
});

// A zone or a grouping that is chosen, but not yet shown, goes along with a link or a search.
function unsentChoices() {
  const names = [];
  if (isEdited("zone")) names.push("zone");
  if (grouped) names.push("by");
  return names.map((name) => [name, range.elements[name].value]);
}
document.querySelector("[role=search]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of unsentChoices()) formData.set(name, value);
});

function follow(link) {
  const url = new URL(link.href);
  for (const [name, value] of unsentChoices()) url.searchParams.set(name, value);
  location.assign(url);
}

// Back may restore the page as it was left, with the values that led away from it.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const form of document.forms) form.reset();
  grouped = false;
});

// A CSV is fetched before it is saved, so that a failure leaves a message and no broken file.

const downloadNews = document.querySelector("#download");

async function download(link) {
  downloadNews.textContent = "Preparing the CSV…";
  try {
    const { body, headers } = await request(link.href, CSV_WAIT_MS);
    const file = document.createElement("a");
    file.download = decodeURIComponent(headers.get("Content-Disposition").split("UTF-8''")[1]);
    file.href = URL.createObjectURL(body);
    file.click();
    setTimeout(() => URL.revokeObjectURL(file.href), CSV_WAIT_MS);
    downloadNews.textContent = "";
  } catch (error) {
    downloadNews.textContent = `The CSV was not downloaded. ${error.message}`;
  }
}

document.addEventListener("click", (event) => {
  downloadNews.textContent = "";
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  if (link.hasAttribute("download")) download(link);
  else if (link.matches("[href^='?']") && unsentChoices().length) follow(link);
  else return;
  event.preventDefault();
});
