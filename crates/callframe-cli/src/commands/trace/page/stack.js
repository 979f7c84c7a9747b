// The drawing of the stack.

/** Rows below the live stack that are drawn as dead. */
const DEAD_ROWS = 8;
/** How many of the innermost calls the header names. */
const CALLS_NAMED = 5;

/** @typedef {ReturnType<Run["framesDownTo"]>[number]} Owner */

class StackPanel {
  /** @param {Run} run */
  constructor(run) {
    this.run = run;
    this.base = BigInt(run.recording.base);
    this.list = new VirtualList(byId("stack"), 1.75);
    byId("stack").style.setProperty("--address-width", `${shortAddress(run.recording.base).length * 0.52 + 1}rem`);
  }

  /** @param {Moment} moment */
  show(moment) {
    const all = this.run.slotsAt(moment.position);
    const liveCount = all.filter((slot) => slot.address + slot.size > moment.floor).length;
    const slots = all.slice(0, liveCount + DEAD_ROWS);
    const frames = this.run.framesDownTo(moment.frame);
    showCalls(frames);
    let depth = -1;
    const owners = slots.map((slot, index) => {
      while (depth + 1 < frames.length && slot.address < frames[depth + 1].cfa) depth++;
      return index >= liveCount ? "dead" : depth < 0 ? "caller" : frames[depth];
    });

    this.list.makeRow = (index, firstInSight) => {
      if (index === slots.length) return freeRow(liveCount === slots.length);
      const first = owners[index] !== owners[index - 1];
      const row = this.row(slots[index], owners[index], first || index === firstInSight, moment);
      row.classList.toggle("first", first);
      row.classList.toggle("last", index === liveCount - 1);
      return row;
    };
    this.list.makeOverlay = (first, end) =>
      slots.slice(first, liveCount).flatMap((slot, offset) => {
        const [from, owner] = [first + offset, owners[first + offset]];
        if (slot.kind !== "saved_register" || slot.pointsAt === null || typeof owner === "string") return [];
        const to = slotHolding(slots, slot.pointsAt);
        return to >= 0 && to < Math.min(from, end) ? [link(from, to, owner)] : [];
      });
    const damaged = slots.findIndex((slot) => slot.written && slot.state === "damaged");
    this.list.show(slots.length + 1, [liveCount, slots.findIndex((slot) => slot.written), damaged]);
  }

  /**
   * @param {LiveSlot} slot
   * @param {Owner | "caller" | "dead"} owner
   * @param {boolean} named
   * @param {Moment} moment
   */
  row(slot, owner, named, { sp, fp, read }) {
    const { stackPointer, framePointer } = this.run.recording;
    const holds = (/** @type {number | null} */ address) =>
      address !== null && slot.address <= address && address < slot.address + slot.size;
    const pointers = [holds(fp) ? framePointer : "", holds(sp) ? stackPointer : ""].filter(Boolean);
    const [origin, originName] = fp === null ? [sp, stackPointer] : [fp, framePointer];
    const distance = slot.address - origin;
    const marker = slot.state === "damaged" ? "⚠" : slot.written ? "●" : holds(read) ? "○" : "";
    const address = `0x${(this.base + BigInt(slot.address)).toString(16)}`;
    const name = typeof owner === "string" ? owner : owner.name;

    const box = element(
      "div",
      "box",
      span("marker", marker),
      span("label", slot.label),
      span("detail", slot.state === "unset" && slot.kind !== "unused" ? `${slot.detail}, not set` : slot.detail),
      span("value", slot.value),
    );
    box.title = [slot.label, slot.detail, `${slot.size} bytes at ${address}`, slot.value].filter(Boolean).join("\n");
    const ownerName = span("owner", named ? name : "");
    ownerName.title = name;
    const row = element(
      "div",
      `slot ${slot.kind} ${slot.state} ${typeof owner === "string" ? "hue-none" : hueOf(owner.depth)}`,
      span("pointers", pointers.length > 0 ? `${pointers.join(" ")} →` : ""),
      span("address", shortAddress(address)),
      span("offset", `${originName}${distance < 0 ? "−" : "+"}${Math.abs(distance)}`),
      box,
      span("", ""),
      ownerName,
    );
    row.classList.toggle("dead", owner === "dead");
    row.classList.toggle("written", slot.written);
    row.classList.toggle("read", holds(read));
    return row;
  }
}

/** The row that stands for all the stack below the drawing. */
function freeRow(/** @type {boolean} */ named) {
  const box = element(
    "div",
    "box",
    span("marker", ""),
    span("detail", "the rest of the stack, free for the next call"),
  );
  const blank = () => span("", "");
  return element(
    "div",
    "slot dead hue-none",
    blank(),
    blank(),
    blank(),
    box,
    blank(),
    span("owner", named ? "dead" : ""),
  );
}

/** Names the calls under way, which shows a frame even while it has no bytes. */
function showCalls(/** @type {Owner[]} */ frames) {
  const named = frames.slice(-CALLS_NAMED).flatMap((frame) => [" › ", span(`call ${hueOf(frame.depth)}`, frame.name)]);
  const more = frames.length - CALLS_NAMED;
  byId("calls").replaceChildren(...(more > 0 ? [`${more.toLocaleString("en")} more`, ...named] : named.slice(1)));
}

/**
 * The index of the slot that holds an address, or -1.
 * @param {LiveSlot[]} slots highest address first
 * @param {number} address
 */
function slotHolding(slots, address) {
  let [low, high] = [0, slots.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (slots[middle].address > address) low = middle + 1;
    else high = middle;
  }
  return low < slots.length && address < slots[low].address + slots[low].size ? low : -1;
}

/**
 * An arrow from the row `from` up to the row `to`.
 * @param {number} from
 * @param {number} to
 * @param {Owner} owner
 */
function link(from, to, owner) {
  const arrow = element("div", `link ${hueOf(owner.depth)}`);
  arrow.style.setProperty("--index", String(to));
  arrow.style.setProperty("--span", String(from - to));
  return arrow;
}
