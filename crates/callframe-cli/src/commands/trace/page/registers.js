// The register panel.

class RegisterPanel {
  /** @param {Run} run */
  constructor(run) {
    this.run = run;
    const { registers, stackPointer, framePointer } = run.recording;
    const panel = byId("registers");
    this.rows = registers.map((register, index) => {
      if (register.group !== registers[index - 1]?.group) panel.append(element("h3", "", register.group));
      const [marker, value] = [span("marker", ""), span("value", "")];
      const row = panel.appendChild(element("div", "register", marker, span("name", register.name), value));
      row.classList.toggle("pointer", register.name === stackPointer || register.name === framePointer);
      return { register, row, marker, value };
    });
  }

  /** @param {Moment} moment */
  show({ position }) {
    for (const { register, row, marker, value } of this.rows) {
      const { text, written } = this.run.registerAt(register, position);
      value.textContent = text;
      marker.textContent = written ? "●" : "";
      row.classList.toggle("written", written);
    }
  }
}
