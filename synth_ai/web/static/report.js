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

// Among a seed's arms and repeats, the one that failed or flipped need not be the first.
function openSeed(hash, status) {
  const linked = entries.filter(
    ({ dataset }) => hash === `#seed${dataset.seed}` && (!status || status === dataset.status),
  );
  for (const entry of linked) Object.assign(entry, { hidden: false, open: true });
  linked[0]?.scrollIntoView();
}

filters.hidden = false;
filters.addEventListener("input", narrow);
addEventListener("click", (event) => {
  const link = event.target.closest(".seeds a");
  if (!link) return;
  event.preventDefault();
  history.pushState(null, "", link.hash);
  openSeed(link.hash, link.closest(".causes") && "failed");
});
openSeed(location.hash);
