"use strict";

// The page reads as well without this. It filters the tasks, and opens the one that a link names.
const filter = document.getElementById("filter");
if (filter) {
  filter.hidden = false;
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const card of document.getElementById("tasks").children) {
      const text = `${card.firstElementChild.textContent} ${card.dataset.files}`.toLowerCase();
      card.hidden = !words.every((word) => text.includes(word));
    }
  });
}

function openNamedTask() {
  const card = document.getElementById(location.hash.slice(1));
  if (card instanceof HTMLDetailsElement) {
    card.hidden = false;
    card.open = true;
    card.scrollIntoView();
  }
}
addEventListener("hashchange", openNamedTask);
openNamedTask();
