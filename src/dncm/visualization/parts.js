// The building blocks of all pages. Text is only ever inserted as text nodes, never as HTML.

const byId = id => document.getElementById(id);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const range = (start, end) => Array.from({ length: Math.max(end - start, 0) }, (_, i) => start + i);

// Returns a new element with the DOM `properties` and `children`.
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Replaces every PackedData of compression.py within `value` by its content.
async function unpackPageData(value) {
  if (value === null || typeof value !== "object") return value;
  if (!value.deflated) {
    for (const key in value) if (typeof value[key] === "object") value[key] = await unpackPageData(value[key]);
    return value;
  }
  const binary = atob(value.deflated);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  const content = new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
  if (!value.bytesEach) return content.json();
  const integers = new { 1: Int8Array, 2: Int16Array, 4: Int32Array }[value.bytesEach](await content.arrayBuffer());
  for (let i = 1; i < integers.length; i++) integers[i] += integers[i - 1];
  return integers;
}

// Returns how many of `sortedNumbers` are at most `limit`, by binary search.
function countUpTo(sortedNumbers, limit) {
  let low = 0;
  let high = sortedNumbers.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sortedNumbers[middle] <= limit) low = middle + 1; else high = middle;
  }
  return low;
}

// Returns the element for a user's symbol, with a visible placeholder for each invisible character.
function createSymbolElement(text) {
  const createPlaceholder = character => character === " "
    ? make("span", { className: "space", title: "a space" }, " ")
    : make("i", {}, `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`);
  const parts = text.split(/([\p{Z}\p{C}])/u).map((part, i) => i % 2 ? createPlaceholder(part) : part).filter(Boolean);
  return text ? make("bdi", {}, ...parts) : make("i", {}, "empty");
}

// Returns the nodes for a Phrase of rich_text.py, which has labels at even indices and symbols at odd ones.
const phrase = parts => parts.flatMap((part, i) => i % 2 ? [createSymbolElement(part)] : part ? [make("i", {}, part)] : []);

// Replaces the content of the <dl> `element` by `items`, each a name and its nodes.
function list(element, items) {
  element.replaceChildren(...items.flatMap(([name, nodes]) => [make("dt", {}, name), make("dd", {}, ...nodes)]));
}

// Scrolls `pane`, and never the page, to show `element`. `top` and `left` are the pixels under sticky headers.
function reveal(pane, element, { top = 0, left = 0 } = {}) {
  const paneRect = pane.getBoundingClientRect();
  const rect = element.getBoundingClientRect();
  const y = rect.top - paneRect.top - top;
  const x = rect.left - paneRect.left - left;
  const height = pane.clientHeight - top;
  const width = pane.clientWidth - left;
  if (y < 0 || y + rect.height > height) pane.scrollTop += y - Math.max(height - rect.height, 0) / 2;
  if (x < 0 || x + rect.width > width) pane.scrollLeft += x - Math.max(width - rect.width, 0) / 2;
}

// Returns the cell width that fits all `phrases`, from `minWidth` to 96 pixels. Longer text is truncated.
function widthFor(phrases, minWidth = 30) {
  const context = Object.assign(make("canvas").getContext("2d"), { font: "13px ui-monospace, monospace" });
  const measureWidth = parts => context.measureText(make("span", {}, ...phrase(parts)).textContent).width + 8;
  return Math.ceil(clamp(phrases.reduce((max, parts) => Math.max(max, measureWidth(parts)), 0), minWidth, 96));
}

// Returns a box with the phrase `parts`, whose tooltip has the full text.
function valueBox(parts, className = "") {
  const box = make("div", { className: `value ${className}` }, ...phrase(parts));
  return Object.assign(box, { title: box.textContent });
}

// A virtualised row of cells that scrolls horizontally. Only visible cells are in the DOM, so it can have any length.
class Strip {
  static SCROLL_RANGE = 50000;  // cells on each side that can be scrolled to, as browsers limit an element's width

  constructor(name) {
    this.track = make("div");
    this.element = make("div", { className: "strip pane", role: "group", ariaLabel: name }, this.track);
    this.element.addEventListener("scroll", () => { if (this.skippedCount !== this.countSkippedCells()) this.fill(); });
  }

  // Sets the cells to the indices [first, end), and scrolls the indices [low, high] into view.
  // Each cell is `width` pixels wide, and `contentOf(index)` returns its nodes.
  show({ first = 0, end, width, contentOf }, low, high = low) {
    const { element, track } = this;
    const base = Math.max(first, (Math.floor(low / Strip.SCROLL_RANGE) - 1) * Strip.SCROLL_RANGE);
    Object.assign(this, { base, end: Math.min(end, base + 3 * Strip.SCROLL_RANGE), width, contentOf });
    track.style.cssText = `--cell: ${width}px; width: ${(this.end - base) * width}px`;
    const viewWidth = element.clientWidth;
    const left = (low - base) * width;
    const freeWidth = Math.max(viewWidth - (high - low + 1) * width, 0);
    const margin = Math.min(width, freeWidth / 2);
    const x = left - element.scrollLeft;
    if (x < margin || x > freeWidth - margin) element.scrollLeft = left - freeWidth / 2;
    element.tabIndex = (this.end - base) * width > viewWidth ? 0 : -1;
    this.fill();
  }

  // Returns the number of cells that are scrolled out of view on the left.
  countSkippedCells() { return Math.max(Math.floor(this.element.scrollLeft / this.width), 0); }

  // Recreates the visible cells.
  fill() {
    const { element, track, base, width } = this;
    this.skippedCount = this.countSkippedCells();
    const start = base + this.skippedCount;
    const indices = range(start, Math.min(this.end, start + element.clientWidth / width + 2));
    track.style.paddingLeft = `${this.skippedCount * width}px`;
    track.replaceChildren(...indices.map(i => make("div", { className: "cell" }, ...this.contentOf(i))));
  }
}

