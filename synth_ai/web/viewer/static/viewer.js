// Conveniences only: every page works without this file.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const isTyping = () => document.activeElement.matches("input:not([type=checkbox]), select");
const FOCUSABLE = "a, button, input, select, summary, [tabindex]";

function countPicks() {
  const button = document.getElementById("compare");
  if (button) button.disabled = all("[name=pick]:checked").length !== 2;
}

function swap(main, fresh) {
  const focused = all(FOCUSABLE, main).indexOf(document.activeElement);
  const href = document.activeElement.getAttribute("href");
  const opened = new Set(all("details[open] > summary", main).map((each) => each.textContent));
  const picked = new Set(all("[name=pick]:checked", main).map((each) => each.value));
  const typed = all("[role=search] :is(input, select)", main).map((each) => each.value);
  const scrolled = all(".scroll", main).map((each) => [each.scrollLeft, each.scrollTop]);
  for (const each of all("summary", fresh)) each.parentNode.open ||= opened.has(each.textContent);
  for (const each of all("[name=pick]", fresh)) each.checked = picked.has(each.value);
  all("[role=search] :is(input, select)", fresh).forEach((each, at) => (each.value = typed[at] ?? ""));
  main.replaceWith(fresh);
  all(".scroll", fresh).forEach((each, at) => each.scrollTo(...(scrolled[at] ?? [0, 0])));
  const same = href && all("a", fresh).find((each) => each.getAttribute("href") === href);
  if (focused >= 0) (same || all(FOCUSABLE, fresh)[focused])?.focus({ preventScroll: true });
  countPicks();
}

async function fetched(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(60000) }).catch(() => {
    throw new Error("the viewer does not answer");
  });
  if (response.ok) return response.text();
  throw new Error(response.status === 404 ? "it is no longer stored" : "it cannot be read now");
}

function tell(words, tone) {
  const notice = document.getElementById("following");
  if (notice.textContent === words) return;
  Object.assign(notice, { textContent: words, hidden: !words, className: `notice small ${tone}` });
}

let updated = new Date();

async function follow(last) {
  const main = document.querySelector("main[data-follow]");
  if (!main) return;
  const isBusy = () => isTyping() || !getSelection().isCollapsed;
  const began = performance.now();
  try {
    const html = document.hidden || isBusy() ? null : await fetched(main.dataset.follow);
    if (isBusy()) tell("Updates are paused while you type or select.", "plain");
    else if (html) {
      const fresh = html !== last && new DOMParser().parseFromString(html, "text/html");
      if (fresh) swap(main, fresh.querySelector("main"));
      [last, updated] = [html, new Date()];
      tell("");
    }
  } catch (error) {
    // The viewer or its database may come back.
    tell(`This page is stale, as of ${updated.toLocaleTimeString()}: ${error.message}.`, "warn");
    for (const pill of all(".pill.live")) {
      Object.assign(pill, { className: "pill plain", textContent: "last seen running" });
    }
    last = null;
  }
  // A large run is asked for less often, to leave the machine to the run itself.
  setTimeout(follow, Math.min(Math.max(2000, 5 * (performance.now() - began)), 30000), last);
}

addEventListener("change", countPicks);
addEventListener("pageshow", countPicks);
addEventListener("click", (event) => {
  const link = event.target.closest(".list tbody")?.querySelector(".open");
  if (!link || event.target.closest("a, .tick") || !getSelection().isCollapsed) return;
  if (event.ctrlKey || event.metaKey) open(link.href);
  else link.click();
});
addEventListener("keydown", (event) => {
  if (isTyping() || event.ctrlKey || event.metaKey || event.altKey) return;
  const keyed = all("[data-key]").find((each) => each.dataset.key.includes(event.key));
  if (keyed && !event.repeat) return keyed.matches("input") ? keyed.focus() : keyed.click();
  const selector = { "/": "[type=search]", j: "[rel=next]", k: "[rel=prev]" }[event.key];
  const target = selector && document.querySelector(selector);
  if (!target) return;
  event.preventDefault();
  if (target.href) target.click();
  else target.focus();
});
setTimeout(follow, 1000);
