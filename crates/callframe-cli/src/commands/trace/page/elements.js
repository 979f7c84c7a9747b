// Building blocks for the panels. Text from the recording only ever becomes a text node.

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} className
 * @param {string} text
 */
function span(className, text) {
  return element("span", className, text);
}

/** A 64-bit address by its last digits, which are all that differ between neighbours. */
function shortAddress(/** @type {string} */ address) {
  return address.length > 10 ? `…${address.slice(-5)}` : address;
}

/** The class that colours a frame at this depth. */
function hueOf(/** @type {number} */ depth) {
  return `hue-${depth % 5}`;
}

/** A scrolling list of rows of one height, which has elements only for the rows in sight. */
class VirtualList {
  /**
   * @param {HTMLElement} viewport
   * @param {number} rowRems
   */
  constructor(viewport, rowRems) {
    this.viewport = viewport;
    this.rowRems = rowRems;
    this.extent = viewport.appendChild(element("div", "extent"));
    this.count = 0;
    /** @type {(index: number, firstInSight: number) => HTMLElement} */
    this.makeRow = () => element("div", "");
    /** @type {(first: number, end: number) => HTMLElement[]} */
    this.makeOverlay = () => [];
    viewport.addEventListener("scroll", () => this.draw());
  }

  /** Whole pixels, so that the borders of neighbouring rows meet. */
  get rowHeight() {
    return Math.round(this.rowRems * Number.parseFloat(getComputedStyle(document.documentElement).fontSize));
  }

  /**
   * Shows `count` rows, scrolled no further than it takes to bring the rows `wanted` into sight.
   * If they do not all fit, the later ones win.
   * @param {number} count
   * @param {number[]} wanted
   */
  show(count, wanted) {
    const { rowHeight, viewport } = this;
    this.count = count;
    viewport.style.setProperty("--row", `${rowHeight}px`);
    this.extent.style.height = `${count * rowHeight + 1}px`;
    const height = viewport.clientHeight;
    const margin = Math.min(2 * rowHeight, height / 4);
    let top = viewport.scrollTop;
    for (const index of wanted.filter((index) => index >= 0)) {
      top = Math.min(Math.max(top, (index + 1) * rowHeight + margin - height), index * rowHeight - margin);
    }
    viewport.scrollTop = top;
    this.draw();
  }

  draw() {
    const { rowHeight, viewport } = this;
    const firstInSight = Math.round(viewport.scrollTop / rowHeight);
    const first = Math.max(0, firstInSight - 4);
    const end = Math.min(this.count, firstInSight + Math.ceil(viewport.clientHeight / rowHeight) + 4);
    const rows = [];
    for (let index = first; index < end; index++) {
      const row = this.makeRow(index, firstInSight);
      row.classList.add("row");
      row.style.setProperty("--index", String(index));
      rows.push(row);
    }
    this.extent.replaceChildren(...rows, ...this.makeOverlay(first, end));
  }
}
