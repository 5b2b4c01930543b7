"use strict";
// Stored text reaches the page through textContent alone.
const { findings, measures, inputs } = JSON.parse(document.getElementById("provenance").textContent);
const dialog = document.querySelector("dialog");

function element(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function list(id, pairs) {
  const items = pairs.filter(([, text]) => text).flatMap(([name, text]) => [element("dt", name), element("dd", text)]);
  document.getElementById(id).replaceChildren(...items);
}

function show(id) {
  const [measure, keys, value, low, high, n, groups, estimator, evidence, narrowing] = findings[id];
  const [study, metric, meaning, query] = measures[measure];
  document.getElementById("metric").textContent = `${metric}: ${value ?? "not measurable"}`;
  document.getElementById("meaning").textContent = meaning;
  document.getElementById("query").textContent = narrowing ? `select * from (\n${query}${narrowing}` : query;
  list("counts", [
    ["Of", keys],
    ["95% interval", low === null ? "none" : high === null ? `at least ${low}` : `${low} to ${high}`],
    ["Rows counted", groups === null ? `${n}` : `${n}, in ${groups} groups of related prompts`],
    ["Estimator", estimator],
    ["Evidence hash", evidence],
    ["Full lineage", `causal trace ${id}`],
  ]);
  list("sources", inputs[study]);
  dialog.showModal();
}

document.addEventListener("click", ({ target, clientX, clientY }) => {
  const number = target.closest("[data-finding]");
  if (number) return show(number.dataset.finding);
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (clientX < left || clientX > right || clientY < top || clientY > bottom)) dialog.close();
});
