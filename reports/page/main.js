// Puts the page together. The address chooses the case on show: #case-3 is the result's third.

function caseInAddress({ cases }) {
  return cases[/^#case-(\d+)$/.exec(location.hash)?.[1] - 1];
}

function showCase(panel, one, result) {
  hideTooltip();
  fill(panel, caseDetails(one, result));
  if (result.cases.length === 1) return;
  for (const row of document.querySelectorAll("tr[data-case]")) {
    row.classList.toggle("chosen", Number(row.dataset.case) === one.index);
  }
}

function followAddress(panel, result) {
  const follow = () => {
    const one = caseInAddress(result);
    showCase(panel, one ?? (result.minimal ? result.cases.at(-1) : result.listed[0]), result);
    if (!one) return;
    panel.scrollIntoView();
    panel.focus({ preventScroll: true });
  };
  addEventListener("hashchange", follow);
  // A link to the case that the address already names changes nothing, and should still lead there.
  addEventListener("click", ({ target }) => {
    if (target.closest("a")?.hash === location.hash) follow();
  });
  follow();
}

function showResult(main, result) {
  const panel = result.cases.length > 0 && el("article.case", { tabindex: -1 });
  const ofCommand = [mutantsSections(result), minimalSection(result), commitsSection(result)];
  fill(main, heading(result), ofCommand, matrix(result), overlay(result), sharedNotes(result),
    panel, footer(result));
  document.title = printable(`parity: ${result.verdict}. ${summaryOf(result)}`);
  if (panel) followAddress(panel, result);
}

function start() {
  const main = document.querySelector("main");
  // Half a report could mislead, so an error while drawing replaces all of it.
  addEventListener("error", ({ error, message }) => {
    if (!error) return; // a mere notice of the browser's
    document.title = "parity: the report could not be drawn";
    fill(main, el("p.callout.error",
      el("b", "The report could not be drawn. "), `Read result.json instead. (${message})`));
  });
  const source = document.getElementById("result");
  source.remove();
  showResult(main, readResult(JSON.parse(source.textContent)));
}

start();
