// Counts this site's page views and goals, with mongoengine-tracking. It sets no cookie.
(() => {
  "use strict";
  if (window.tracking?.goal) return; // The page has the tag twice, or has run it again.
  const script = document.currentScript;
  const endpoint = new URL("event", script.src);
  const cut = (text) => text.slice(0, 6000);

  // Where the visitor came from. No other part of either address is sent.
  const tags = [...new URLSearchParams(location.search)]
    .filter(([name]) => ["utm_source", "ref", "utm_campaign"].includes(name));
  const arrival = {
    query: cut(String(new URLSearchParams(tags))),
    referrer: document.referrer.split("/", 3).join("/"),
  };
  const ownPage = { referrer: location.origin };

  let goalSource = arrival;
  if ("rememberSource" in script.dataset) {
    try {
      if (arrival.query || !sessionStorage.trackingSource) {
        sessionStorage.trackingSource = JSON.stringify(arrival);
      }
      goalSource = JSON.parse(sessionStorage.trackingSource);
    } catch {} // The browser forbids storage.
  }

  function send(fields) {
    const body = String(new URLSearchParams({
      ...fields,
      path: cut(location.pathname),
      zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
      touch: navigator.maxTouchPoints > 1,
    }));
    // Unlike sendBeacon, fetch names the page's origin under any referrer policy.
    const post = () => fetch(endpoint, { method: "POST", body, keepalive: true }).catch(() => {});
    if (document.prerendering) document.addEventListener("prerenderingchange", post);
    else post();
  }

  const firstPath = location.pathname;
  const isReturn = performance.getEntriesByType("navigation")[0]?.type === "back_forward";
  let source = isReturn ? ownPage : arrival;
  let token = script.dataset.count ?? "";
  let countedPath = null;
  let isAway = false;

  function view() {
    if (isAway || location.pathname === countedPath) return;
    countedPath = location.pathname;
    if (countedPath !== firstPath) token = "";
    send({ ...source, token });
    source = ownPage;
  }

  for (const name of ["pushState", "replaceState"]) {
    const original = history[name];
    history[name] = function (...args) {
      original.apply(this, args);
      view();
    };
  }
  window.navigation?.addEventListener?.("currententrychange", view);
  addEventListener("popstate", view);
  // Back may restore this page without running the script again.
  addEventListener("pagehide", () => (isAway = true));
  addEventListener("pageshow", ({ persisted }) => {
    if (persisted) countedPath = null;
    isAway = false;
    view();
  });
  view();

  const goal = (name) => send({ ...goalSource, goal: name || "(none)" });
  window.tracking = { goal };
  for (const type of ["click", "auxclick", "submit"]) {
    addEventListener(type, ({ target, button }) => {
      const selector = type === "submit" ? "form[data-goal]" : "[data-goal]:not(form)";
      const element = target.closest?.(selector);
      // The browser repeats a click on a label as a click on the label's control.
      const control = target.closest?.("label")?.control;
      const isRepeated = element?.contains(control ?? null) && !control.contains(target);
      if (element && button !== 2 && !isRepeated) goal(element.dataset.goal);
    }, true);
  }
})();
