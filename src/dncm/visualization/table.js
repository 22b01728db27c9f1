// Renders a StepTable of tables.py, and returns a function that shows a step.
// #table gets the rows around that step, and #entries gets that step's values in full.
function stepTable({ channels, measure, steps: entrySteps, values, valueCodes, numbers, numberCodes }) {
  const MAX_ROWS = Math.ceil(1500 / (channels.length + 1));
  const MAX_LISTED_CHANNELS = 8;  // with more, #entries merges the empty channels into one line
  const areHints = measure === "weight";
  const pane = byId("table");
  const header = make("tr", {}, ...["step", ...channels].map(name => make("th", { scope: "col" }, name)));
  const body = make("tbody");
  pane.append(make("table", {}, make("thead", {}, header), body));

  // Returns, for each channel, the nodes of its entries at `step`.
  function createCellNodes(step, formatNumber) {
    const cells = channels.map(() => []);
    for (const entry of range(countUpTo(entrySteps, step - 1), countUpTo(entrySteps, step))) {
      const [channel, parts] = values[valueCodes[entry]];
      const cell = cells[channels.indexOf(channel)];
      const suffix = formatNumber(numbers[numberCodes[entry]]);
      cell.push(...phrase([cell.length ? "; " : ""]), ...phrase(parts), ...phrase([suffix]));
    }
    return cells;
  }
  const formatShort = number => !areHints ? ` (${number})` : number === "1" ? "" : ` ×${number}`;
  const formatLong = number => `, ${measure} ${number}`;

  // Only the rows of the steps [firstStep, endStep) are in the DOM.
  let firstStep = 0;
  let endStep = 0;
  const getRow = step => body.rows[step - firstStep + (firstStep > 0 ? 1 : 0)];
  function renderRows(centreStep) {
    firstStep = clamp(centreStep - (MAX_ROWS >> 1), 0, Math.max(steps - MAX_ROWS, 0));
    endStep = Math.min(firstStep + MAX_ROWS, steps);
    const createRow = (step, ...cells) => make("tr", { onclick: () => jump(step) }, ...cells);
    const createLinkRow = (step, text) => createRow(step, make("td", { colSpan: channels.length + 1 }, ...phrase([text])));
    const createStepRow = step => createRow(
      step, make("th", { scope: "row" }, step), ...createCellNodes(step, formatShort).map(nodes => make("td", {}, ...nodes)),
    );
    body.replaceChildren(
      ...firstStep > 0 ? [createLinkRow(firstStep - 1, "earlier steps")] : [],
      ...range(firstStep, endStep).map(createStepRow),
      ...endStep < steps ? [createLinkRow(endStep, "later steps")] : [],
    );
  }

  return step => {
    if (step < firstStep || step >= endStep) renderRows(step);
    body.querySelectorAll(".marked").forEach(cell => cell.classList.remove("marked"));
    const [label, ...cells] = getRow(step).cells;
    [label, ...cells].forEach(cell => cell.classList.add("marked"));
    const scrollTarget = cells.find(cell => cell.firstChild) ?? label;
    reveal(pane, scrollTarget, { top: header.offsetHeight + 4, left: scrollTarget === label ? 0 : label.offsetWidth });

    const createPlaceholder = () => phrase([areHints ? "no hint" : "nothing"]);
    const items = createCellNodes(step, formatLong).map((nodes, i) => [channels[i], nodes]);
    const nonEmptyItems = items.filter(([, nodes]) => nodes.length);
    list(byId("entries"), channels.length <= MAX_LISTED_CHANNELS || nonEmptyItems.length === channels.length
      ? items.map(([name, nodes]) => [name, nodes.length ? nodes : createPlaceholder()])
      : [...nonEmptyItems, [nonEmptyItems.length ? "the others" : "all", createPlaceholder()]]);
  };
}

