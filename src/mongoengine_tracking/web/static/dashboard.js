"use strict";

// Each panel fetches its own markup again, one request at a time, while the page is in view.
for (const panel of document.querySelectorAll("[data-source]")) {
  let shown = null;
  const refresh = async () => {
    if (!document.hidden) {
      try {
        // A redirect is a login page, which does not belong inside a panel.
        const response = await fetch(panel.dataset.source + location.search, { redirect: "error" });
        if (!response.ok) throw new Error(response.statusText);
        const markup = await response.text();
        if (markup !== shown) {
          const scrolled = panel.querySelector("ol")?.scrollTop;
          panel.innerHTML = shown = markup;
          panel.querySelector("ol")?.scrollTo(0, scrolled);
        }
        panel.classList.remove("stale");
      } catch {
        panel.classList.add("stale");
      }
    }
    setTimeout(refresh, panel.dataset.seconds * 1000);
  };
  setTimeout(refresh, panel.dataset.seconds * 1000);
}
