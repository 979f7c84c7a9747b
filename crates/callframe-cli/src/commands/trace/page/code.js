// The source and instruction panels.

/**
 * @param {string} number
 * @param {string} text
 * @param {boolean} ran
 * @param {boolean} next
 */
function listingLine(number, text, ran, next) {
  const marker = ran ? "▶" : next ? "▷" : "";
  return element("div", ran ? "line ran" : "line", span("marker", marker), span("number", number), span("text", text));
}

class SourcePanel {
  /** @param {Recording} recording */
  constructor(recording) {
    this.recording = recording;
    this.list = new VirtualList(byId("source"), 1.4);
    this.lines = recording.files.map((file) => file.text?.split(/\r?\n/));
    document.querySelector("main")?.classList.toggle("without-source", recording.files.length === 0);
  }

  /** @param {Moment} moment */
  show(moment) {
    const { code, files } = this.recording;
    const [ran, next] = [moment.ran, moment.next].map((index) => (index === null ? undefined : code[index]));
    const file = (ran ?? next)?.file ?? null;
    const lines = file === null ? undefined : this.lines[file];
    byId("source-name").textContent = file === null ? "" : files[file].name;
    if (!lines) {
      const reason = file === null ? "This code has no line information." : "The source file could not be read.";
      this.list.makeRow = () => listingLine("", reason, false, false);
      this.list.show(1, []);
      return;
    }
    const [ranAt, nextAt] = [ran, next].map((instruction) => (instruction?.file === file ? instruction.line - 1 : -1));
    const width = String(lines.length).length;
    this.list.makeRow = (index) =>
      listingLine(String(index + 1).padStart(width), lines[index], index === ranAt, index === nextAt);
    this.list.show(lines.length, [nextAt, ranAt]);
  }
}

class CodePanel {
  /** @param {Recording} recording */
  constructor(recording) {
    this.code = recording.code;
    this.list = new VirtualList(byId("code"), 1.4);
    /** A function's name, or an index into `code`. @type {(string | number)[]} */
    this.rows = [];
    this.rowOf = this.code.map((instruction, index) => {
      if (instruction.function !== this.code[index - 1]?.function)
        this.rows.push(recording.texts[instruction.function]);
      return this.rows.push(index) - 1;
    });
  }

  /** @param {Moment} moment */
  show({ ran, next }) {
    this.list.makeRow = (index) => {
      const row = this.rows[index];
      if (typeof row === "string") return element("div", "line heading", `${row}:`);
      return listingLine(shortAddress(this.code[row].address), this.code[row].text, row === ran, row === next);
    };
    const wanted = [next, ran].map((index) => (index === null ? -1 : this.rowOf[index]));
    this.list.show(this.rows.length, wanted);
  }
}
