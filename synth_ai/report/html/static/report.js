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

// Every arm and repeat of the seed, since the one that failed or flipped need not be the first.
function openSeed(hash) {
  const linked = entries.filter((entry) => hash === `#seed${entry.dataset.seed}`);
  for (const entry of linked) Object.assign(entry, { hidden: false, open: true });
  linked[0]?.scrollIntoView();
}

filters.hidden = false;
filters.addEventListener("input", narrow);
addEventListener("click", (event) => openSeed(event.target.closest("a")?.hash));
addEventListener("hashchange", () => openSeed(location.hash));
openSeed(location.hash);
