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
  const response = await fetch(address);
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

async function follow(last) {
  const main = document.querySelector("main[data-follow]");
  if (!main) return;
  const isBusy = () => document.hidden || isTyping() || !getSelection().isCollapsed;
  const began = performance.now();
  let pause = 2000;
  try {
    const html = isBusy() ? last : await fetched(main.dataset.follow);
    if (html !== last && !isBusy()) {
      const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
      if (fresh) swap(main, fresh);
      last = html;
    }
  } catch {
    pause = 10000; // The viewer or its database is away, and may come back.
  }
  // A large run is asked for less often, to leave the machine to the run itself.
  setTimeout(follow, Math.max(pause, 5 * (performance.now() - began)), last);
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
