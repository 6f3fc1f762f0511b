// Appended to a report's page: uses it as a reader would, and leaves what it saw as JSON in the document.
"use strict";
{
  const errors = [];
  addEventListener("error", (event) => errors.push(event.message));
  const all = (selector) => [...document.querySelectorAll(selector)];

  /** The first tooltip that a sweep over the chart brings up. */
  const hover = (canvas) => {
    const { left, top, width, height } = canvas.getBoundingClientRect();
    for (let y = 4; y < height; y += 8) {
      for (let x = 66; x < width; x += 8) {
        canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: left + x, clientY: top + y }));
        if (!document.getElementById("tip").hidden) return document.getElementById("tip").textContent;
      }
    }
    return null;
  };
  const tips = Object.fromEntries(all("canvas").map((canvas) => [canvas.parentElement.id, hover(canvas)]));

  const timeline = document.querySelector("#timeline canvas");
  const whole = timeline.toDataURL();
  all("#timeline button")[0].click();
  const zooms = timeline.toDataURL() !== whole;
  all("#table-by_rank th")[0].click();

  const seen = {
    verdict: all("h1")[0].textContent,
    tips,
    zooms,
    lastRank: all("#table-by_rank td")[0].textContent,
    communicator: all("#table-communicators td")[0].textContent,
    injected: all("#injected").length,
    requests: performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > innerWidth,
    errors,
  };
  document.documentElement.textContent = `seen:[${new TextEncoder().encode(JSON.stringify(seen))}]:seen`;
}
