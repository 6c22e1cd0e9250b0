const compareNames = new Intl.Collator("en", { numeric: true }).compare;

// The first click sorts numbers descending and names ascending. Missing values sort last.
function sortRows(table, header) {
  const isNumeric = header.classList.contains("number");
  const descending = header.hasAttribute("aria-sort") ? header.getAttribute("aria-sort") === "ascending" : isNumeric;
  for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const keyedRows = [...table.tBodies[0].rows].map((row) => {
    const cell = row.cells[header.cellIndex];
    return [isNumeric ? parseFloat(cell.dataset.key.replace("inf", "Infinity")) : cell.textContent, row];
  });
  const compare = isNumeric ? (a, b) => (a > b) - (a < b) : compareNames;
  keyedRows.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || (descending ? compare(b, a) : compare(a, b)));
  table.tBodies[0].append(...keyedRows.map(([, row]) => row));
}

for (const table of document.querySelectorAll(".scroll table")) {
  for (const header of table.tHead.rows[0].cells) header.addEventListener("click", () => sortRows(table, header));
  table.closest(".table").querySelector("input")?.addEventListener("input", ({ target }) => {
    const terms = target.value.toLowerCase().split(/\s+/);
    for (const row of table.tBodies[0].rows) {
      const text = [...row.cells].map((cell) => cell.textContent + cell.title).join(" ").toLowerCase();
      row.hidden = !terms.every((term) => text.includes(term));
    }
  });
}

// The printable area of A4 and Letter paper, in CSS pixels.
const PAGE = { width: 700, height: 880 };

// A tree or table cannot scroll on paper, so it is scaled down to the page. The page is not yet laid out for print.
function prepareForPrint() {
  document.body.classList.add("printing");
  for (const element of document.querySelectorAll(".pg-body, .scroll table")) {
    element.style.zoom = Math.min(1, PAGE.width / element.scrollWidth);
  }
  for (const plot of document.querySelectorAll(".js-plotly-plot")) {
    plot.fitToWidth(PAGE.width).then(({ width, height }) => {
      plot.style.zoom = Math.min(1, PAGE.width / width, PAGE.height / height);
    });
  }
}

function restoreAfterPrint() {
  document.body.classList.remove("printing");
  for (const element of document.querySelectorAll(".pg-body, .scroll table, .js-plotly-plot")) element.style.zoom = "";
  for (const plot of document.querySelectorAll(".js-plotly-plot")) plot.fitToWidth(plot.parentElement.clientWidth);
}

const measureViewportDistance = (element) => Math.abs(element.getBoundingClientRect().top - innerHeight / 4);

(async () => {
  const pending = [...document.querySelectorAll("figure")];
  while (pending.length) {
    await new Promise((resolve) => setTimeout(resolve)); // Let the page paint and scroll between charts.
    // The chart nearest to the reader is drawn first.
    const container = pending.sort((a, b) => measureViewportDistance(a) - measureViewportDistance(b)).shift();
    await drawChart(Plotly, container, JSON.parse(container.textContent));
  }
  addEventListener("beforeprint", prepareForPrint);
  addEventListener("afterprint", restoreAfterPrint);
  document.body.dataset.drawn = "yes";
})();
