"use strict";
const [filters, search, state, most, found] = ["filters", "search", "status", "most", "found"].map(
  (id) => document.getElementById(id),
);
const entries = [...document.querySelectorAll(".entry")];
let texts;

function narrow() {
  texts ??= entries.map((entry) => entry.textContent.toLowerCase());
  entries.forEach((entry, place) => {
    const { status, score } = entry.dataset;
    entry.hidden =
      !texts[place].includes(search.value.trim().toLowerCase()) ||
      (state.value !== "" && status !== state.value) ||
      (most.value !== "" && (score === "" || Number(score) > Number(most.value)));
  });
  found.value = `${entries.filter((entry) => !entry.hidden).length} of ${entries.length}`;
}

function openLinked() {
  const entry = document.getElementById(location.hash.slice(1))?.closest(".entry");
  if (entry) {
    Object.assign(entry, { hidden: false, open: true });
    entry.scrollIntoView();
  }
}

filters.hidden = false;
filters.addEventListener("input", narrow);
addEventListener("hashchange", openLinked);
openLinked();
