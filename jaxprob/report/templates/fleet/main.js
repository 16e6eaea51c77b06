// Starts the page, and moves between the plan and an asset's view as the address changes.

const main = document.querySelector("main");

function foldLongTables() {
  for (const table of document.querySelectorAll("[data-fold]")) {
    const rows = [...table.tBodies[0].rows];
    const folded = rows.slice(Number(table.dataset.fold));
    if (!folded.length) continue;
    const button = element("button", { className: "unfold" }, `Show all ${whole(rows.length)}`);
    button.onclick = () => {
      folded.forEach((row) => row.classList.remove("folded"));
      button.remove();
    };
    folded.forEach((row) => row.classList.add("folded"));
    table.after(button);
  }
}

function drawCharts() {
  for (const figure of document.querySelectorAll("[data-chart]")) {
    const caption = figure.firstElementChild;
    drawChart(figure, data.charts[figure.dataset.chart]);
    figure.append(caption);
  }
  for (const figure of document.querySelectorAll("[data-history]")) {
    const { risk, wear } = chartsOf(assets[figure.dataset.history]);
    drawChart(figure, wear ?? risk);
  }
}

function followAddress() {
  const view = document.getElementById("asset");
  let removeCharts = () => {};
  let left = null; // The address and the scroll from which the asset was opened.

  function goBack(event) {
    if (!left) return;
    event.preventDefault();
    history.back();
  }

  function route(event) {
    const name = new URLSearchParams(location.hash.slice(1)).get("asset");
    const asset = assets.find((row) => row.asset === name);
    const wasOpen = !view.hidden;
    if (asset && !wasOpen && event) left = { address: event.oldURL, scroll: scrollY };
    removeCharts();
    main.hidden = Boolean(asset);
    view.hidden = !asset;
    removeCharts = asset ? showAsset(view, asset, goBack) : () => {};
    if (asset) scrollTo(0, 0);
    else if (wasOpen && left?.address === location.href) scrollTo(0, left.scroll);
    else if (wasOpen) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  }

  addEventListener("hashchange", route);
  route();
}

function focusSearch() {
  document.getElementById("search").focus({ preventScroll: true });
}

/** On paper the table of all assets is whole, and comes last. */
function preparePrinting(layOutTable) {
  const section = document.getElementById("assets");
  const follower = section.nextElementSibling;
  function layOut(forPrint) {
    main.insertBefore(section, forPrint ? null : follower);
    layOutTable(forPrint);
  }
  addEventListener("beforeprint", () => layOut(true));
  addEventListener("afterprint", () => layOut(false));
  // Some browsers announce printing only in this way.
  matchMedia("print").addEventListener("change", ({ matches }) => layOut(matches));
}

foldLongTables();
preparePrinting(startTable());
drawCharts();
followAddress();
document.getElementById("find").onclick = () => setTimeout(focusSearch);
