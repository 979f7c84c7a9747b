// The picture behind the slider: how deep the calls go at each step, and which steps are flagged.

/** @param {Run} run */
function drawTimeline(run) {
  const canvas = /** @type {HTMLCanvasElement} */ (byId("depths"));
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  Object.assign(canvas, { width, height });
  const context = canvas.getContext("2d");
  if (!context) return;

  // The style sheet owns the colours, and resolves them for light or dark.
  const colour = (/** @type {string} */ className, /** @type {string} */ variable) => {
    canvas.className = className;
    canvas.style.color = `var(${variable})`;
    return getComputedStyle(canvas).color;
  };
  const hues = [0, 1, 2, 3, 4].map((depth) => colour(hueOf(depth), "--edge"));
  const positionAt = (/** @type {number} */ x) => Math.round((x / width) * run.last);
  const columns = Array.from({ length: width }, (_, x) => {
    let frames = 0;
    for (let position = positionAt(x); position <= positionAt(x + 1); position++) {
      frames = Math.max(frames, run.heightAt(position));
    }
    return frames;
  });

  const deepest = Math.max(3, ...columns);
  const level = Math.floor(height / deepest);
  context.globalAlpha = 0.55;
  columns.forEach((frames, x) => {
    // Levels too thin to tell apart are drawn as one, on a scale that keeps the shallow parts in sight.
    const bands = level >= 2 ? frames : 1;
    const band = level >= 2 ? level : Math.ceil(height * Math.sqrt(frames / deepest));
    for (let depth = 0; depth < bands; depth++) {
      context.fillStyle = hues[depth % hues.length];
      context.fillRect(x, height - (depth + 1) * band, 1, band);
    }
  });

  context.globalAlpha = 1;
  context.fillStyle = colour("", "--danger");
  const size = height / 5;
  for (const position of run.flagged) {
    const x = (position / run.last) * width;
    context.fill(new Path2D(`M${x - size} 0 h${2 * size} l${1 - size} ${size} V${height} h-2 V${size} z`));
  }
}
