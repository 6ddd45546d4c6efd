// Long tables travel as JSON, and only the rows in view become elements.
for (const figure of document.querySelectorAll(".searchable")) {
  const find = (selector) => figure.querySelector(selector);
  const rows = JSON.parse(find("script").textContent);
  const headers = [...figure.querySelectorAll("thead th")];
  const [search, more, body] = [find("input"), find(".controls button"), find("tbody")];
  const firstRows = body.rows.length;
  let limit = firstRows;

  const draw = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => {
      const text = row.join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    body.replaceChildren();
    for (const row of found.slice(0, limit)) {
      const line = body.insertRow();
      row.forEach((text, column) => {
        Object.assign(line.insertCell(), { textContent: text, className: headers[column].className });
      });
    }
    find("output").textContent = `${body.rows.length} of ${found.length} rows`;
    more.hidden = found.length <= limit;
  };

  const sort = (header, column) => {
    const numeric = header.classList.contains("number");
    const before = header.getAttribute("aria-sort");
    const descending = before ? before === "ascending" : numeric;
    const sign = descending ? -1 : 1;
    const collator = new Intl.Collator("en", { numeric: true });
    const value = (row) => Number(row[column].replace("inf", "Infinity"));
    rows.sort((a, b) => {
      if (!numeric) return sign * collator.compare(a[column], b[column]);
      // Missing values go last in both directions.
      return isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0;
    });
    headers.forEach((other) => other.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", descending ? "descending" : "ascending");
    draw();
  };

  headers.forEach((header, column) => {
    const button = document.createElement("button");
    button.textContent = header.textContent;
    header.replaceChildren(button);
    header.addEventListener("click", () => sort(header, column));
  });
  search.addEventListener("input", () => {
    limit = firstRows;
    draw();
  });
  more.addEventListener("click", () => {
    limit *= 4;
    draw();
  });
  draw();
}

// With several studies, figures and grouped table rows are shown for the selected study.
const studyButtons = document.querySelectorAll("#studies button");
const selectStudy = (selected) => {
  // Keep the section at the top of the viewport in position while the page's height changes.
  const getTop = (section) => section.getBoundingClientRect().top;
  const anchor = [...document.querySelectorAll("section")].findLast((section) => getTop(section) < 120);
  const top = anchor && getTop(anchor);
  for (const button of studyButtons) button.setAttribute("aria-pressed", button === selected);
  for (const element of document.querySelectorAll("[data-study]")) {
    element.hidden = selected.value !== "" && element.dataset.study !== selected.value;
  }
  for (const block of document.querySelectorAll("section > *, section")) {
    const parts = [...block.querySelectorAll("[data-study]")];
    const hasOtherTable = block.querySelector("tbody:not([data-study])");
    if (parts.length) block.hidden = !hasOtherTable && parts.every((part) => part.hidden);
  }
  if (anchor && !anchor.hidden) scrollBy(0, getTop(anchor) - top);
};
for (const button of studyButtons) button.addEventListener("click", () => selectStudy(button));
if (studyButtons.length) {
  document.querySelector("#studies").hidden = false;
  selectStudy(studyButtons[0]);
}
