"use strict";
const [filters, search, state, most, found] = ["filters", "search", "status", "most", "found"].map(
  (id) => document.getElementById(id),
);
const entries = [...document.querySelectorAll(".entry")];
const SAID = ":is(.text, .code, .call strong):not(.offered *)";
let texts;

// Through upper case, so that ß is ss. Lower case alone would tell a final sigma from another.
const folded = (text) => text.replaceAll("İ", "i").toUpperCase().toLowerCase().replaceAll("ς", "σ");
const spaced = (text) => text.normalize().replace(/\s+/g, " ");

function said(entry) {
  const text = spaced([...entry.querySelectorAll(SAID)].map((each) => each.textContent).join(" · "));
  return { text, folded: folded(text) };
}

function excerpt({ text }, at, length) {
  // The place in the text at which so much of its folded form has passed.
  const place = (passed) => {
    let end = Math.min(passed, text.length);
    while (folded(text.slice(0, end)).length > passed) end -= 1;
    return end;
  };
  const [start, end] = [place(at), place(at + length)];
  const mark = Object.assign(document.createElement("mark"), { textContent: text.slice(start, end) });
  const before = (start > 24 ? "…" : "") + text.slice(Math.max(start - 24, 0), start);
  return [before, mark, text.slice(end, end + 120)];
}

function narrow() {
  texts ??= entries.map(said);
  const wanted = folded(spaced(search.value).trim());
  entries.forEach((entry, place) => {
    const { status, score } = entry.dataset;
    const at = texts[place].folded.indexOf(wanted);
    const shown = wanted && at >= 0 ? excerpt(texts[place], at, wanted.length) : [];
    entry.querySelector(".excerpt").replaceChildren(...shown);
    entry.hidden =
      at < 0 ||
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
  for (const entry of linked) {
    Object.assign(entry, { hidden: false, open: true });
    // One that is laid out only later would grow, and push itself off the screen.
    entry.style.contentVisibility = "visible";
  }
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
