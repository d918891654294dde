// Defines <tilescope-heatmap>, which replaces a figure's picture with panels that answer to a pointer and to keys.
// `model/cells.py` describes its data. Text reaches the page only through `textContent`, so it stays text.
(() => {
  if (customElements.get("tilescope-heatmap")) return;

  const STYLE = "heatmap.css"; // replaced by that file's text
  const HINT = "Point at a cell, tap it, or use the arrow keys. A click or Enter outlines its program. Drag to move.";
  const OUTLINES = ["#12d65f", "#ff9d1f"]; // the chosen program, and the one that it races with
  const GUILTY = 3; // the highest code of a finding's picture
  const LAYER = 2 ** 24; // a pixel's cell is its layer's number times this, plus its number in that layer

  function make(tag, className = "", ...children) {
    const node = Object.assign(document.createElement(tag), { className });
    node.append(...children);
    return node;
  }

  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  const digits = (value, count) =>
    String(Number.isInteger(value) && Math.abs(value) < 1e16 ? value : Number(value.toPrecision(count)));
  const severity = (level) => (Number.isNaN(level) ? Infinity : Math.min(level, Number.MAX_VALUE));
  const pixel = (hex) => 0xff000000 + Number.parseInt(hex.slice(5, 7) + hex.slice(3, 5) + hex.slice(1, 3), 16);

  async function unpacked(text) {
    const zipped = Uint8Array.from(atob(text.slice(1)), (letter) => letter.charCodeAt(0));
    const stream = new Blob([zipped]).stream().pipeThrough(new DecompressionStream("deflate"));
    const planes = new Uint8Array(await new Response(stream).arrayBuffer());
    const Type = { i: Int32Array, f: Float32Array, d: Float64Array }[text[0]];
    const size = Type.BYTES_PER_ELEMENT;
    const count = planes.length / size;
    const values = new Type(planes.map((_, i) => planes[(i % size) * count + Math.floor(i / size)]).buffer);
    if (text[0] === "i") for (let i = 1; i < count; i++) values[i] += values[i - 1];
    return values;
  }

  function unescaped(text) {
    const letters = { lt: "<", gt: ">", amp: "&", quot: '"', "#x27": "'" };
    return text.replace(/&(lt|gt|amp|quot|#x27);/g, (_, name) => letters[name]);
  }

  // One array on one canvas. Places that panels share are fractions of each axis: first down, then across.
  class Panel {
    constructor(data, spec, arrays) {
      this.data = data;
      this.spec = spec;
      this.colours = spec.colours.map(pixel);
      this.layers = data.layers.map((layer) => {
        const fields = Object.entries(layer.fields).map(([name, number]) => [name, arrays[number]]);
        return { ...layer, ...Object.fromEntries(fields) };
      });
      this.lengths = data.span.map(([start, stop]) => stop - start);
      this.canvas = Object.assign(make("canvas"), {
        tabIndex: 0,
        role: "application",
        ariaLabel: `${data.name}. ${HINT}`,
      });
      this.ticks = [make("div", "ticks down"), make("div", "ticks across")];
      const plot = make("div", "plot", this.canvas, ...this.ticks);
      this.node = make("div", "panel", make("div", "name", data.name), make("div", "small", data.source), plot);
    }

    toElement(place) {
      return place.map(
        (part, axis) =>
          this.data.span[axis][0] + clamp(Math.floor(part * this.lengths[axis]), 0, this.lengths[axis] - 1),
      );
    }

    toPlace(element) {
      return element.map((index, axis) => (index + 0.5 - this.data.span[axis][0]) / this.lengths[axis]);
    }

    toPixel(index, axis) {
      const [start, stop] = this.window[axis];
      return Math.floor(((index - start) / (stop - start)) * this.pixels[axis]);
    }

    colour(level) {
      if (this.spec.codes) return this.colours[level];
      if (Number.isNaN(level)) return pixel(this.spec.nan);
      const { floor, top } = this.spec;
      const share = Math.log(clamp(level, floor, top) / floor) / Math.log(top / floor);
      return this.colours[Math.round(share * (this.colours.length - 1))];
    }

    // Works out which cell each pixel shows. Where several cells share a pixel, the worst wins.
    layOut(view) {
      this.pixels = [this.canvas.clientHeight, this.canvas.clientWidth].map((size) => Math.max(size, 1));
      [this.canvas.height, this.canvas.width] = this.pixels;
      this.window = view.map((ends, axis) => {
        const [start, stop] = ends.map((part) => Math.round(part * this.lengths[axis]));
        const first = Math.min(start, this.lengths[axis] - 1);
        return [first, Math.max(stop, first + 1)].map((index) => index + this.data.span[axis][0]);
      });
      const isClose = this.window.every(([start, stop], axis) => stop - start <= this.pixels[axis]);
      this.drawn = isClose ? this.layers : this.layers.slice(0, 1);
      this.cells = new Int32Array(this.pixels[0] * this.pixels[1]).fill(-1);
      for (const [number, layer] of this.drawn.entries()) this.layOutLayer(layer, number * LAYER);
      for (const axis of [0, 1]) this.labelAxis(axis);
    }

    layOutLayer(layer, base) {
      const [height, width] = this.pixels;
      const [rows, columns] = [0, 1].map((axis) =>
        Array.from({ length: layer.size[axis] + 1 }, (_, n) =>
          this.toPixel(layer.corner[axis] + n * layer.pool[axis], axis),
        ),
      );
      for (let cell = 0; cell < layer.level.length; cell++) {
        const [row, column] = [Math.floor(cell / layer.size[1]), cell % layer.size[1]];
        if ((rows[row] < 0 && rows[row + 1] <= 0) || (columns[column] < 0 && columns[column + 1] <= 0)) continue;
        const least = this.spec.codes && layer.level[cell] === GUILTY ? 3 : 1; // one thin fault must still show
        const ends = (edges, n, size) => [
          Math.max(edges[n] < size ? Math.min(edges[n], size - least) : size, 0),
          Math.min(Math.max(edges[n + 1], edges[n] + least), size),
        ];
        const [[top, bottom], [left, right]] = [ends(rows, row, height), ends(columns, column, width)];
        const own = severity(layer.level[cell]);
        for (let y = top; y < bottom; y++) {
          for (let at = y * width + left; at < y * width + right; at++) {
            const rival = this.cells[at] - base;
            if (rival < 0 || own > severity(layer.level[rival])) this.cells[at] = base + cell;
          }
        }
      }
    }

    labelAxis(axis) {
      const [start, stop] = this.window[axis];
      const step = 2 ** Math.max(Math.ceil(Math.log2(((stop - start) * (axis ? 56 : 36)) / this.pixels[axis])), 0);
      const labels = [];
      for (let index = Math.ceil(start / step) * step; index < stop && this.lengths[axis] > 1; index += step) {
        const label = make("span", "", String(index));
        label.style[axis ? "left" : "top"] = `${((index + 0.5 - start) / (stop - start)) * 100}%`;
        labels.push(label);
      }
      this.ticks[axis].replaceChildren(...labels);
    }

    // Paints the cells, and outlines those of the chosen programs.
    paint(programs) {
      const [height, width] = this.pixels;
      this.image = new ImageData(width, height);
      const words = new Uint32Array(this.image.data.buffer);
      const colours = this.drawn.map((layer) => Uint32Array.from(layer.level, (level) => this.colour(level)));
      const groups = new Int8Array(words.length).fill(-1);
      this.cells.forEach((found, at) => {
        if (found < 0) return;
        const [number, cell] = [Math.floor(found / LAYER), found % LAYER];
        words[at] = colours[number][cell];
        if (programs.length) groups[at] = programs.indexOf(this.drawn[number].program?.[cell]);
      });
      const outlines = OUTLINES.map(pixel);
      groups.forEach((group, at) => {
        if (group < 0) return;
        const onEdge = at % width < 2 || at % width >= width - 2;
        if (onEdge || [-2, 2, -2 * width, 2 * width].some((step) => groups[at + step] !== group))
          words[at] = outlines[group];
      });
    }

    // Shows the painted cells, with the edges of tiles and of the tensor, and the cursor.
    show(cursor) {
      const pen = this.canvas.getContext("2d");
      pen.putImageData(this.image, 0, 0);
      pen.fillStyle = "rgba(143, 163, 184, 0.7)";
      for (const axis of [0, 1]) {
        const [start, stop] = this.window[axis];
        const step = this.spec.tile?.[axis];
        if (!step || (step * this.pixels[axis]) / (stop - start) < 7) continue;
        for (let edge = (Math.floor(start / step) + 1) * step; edge < stop; edge += step) {
          const at = this.toPixel(edge, axis);
          pen.fillRect(...(axis ? [at, 0, 1, this.pixels[0]] : [0, at, this.pixels[1], 1]));
        }
      }
      if (this.data.bounds) this.frame(pen, [0, 0], this.data.bounds, "#1c2430", 2, 0);
      const found = cursor && this.cellAt(this.toElement(cursor));
      if (!found) return;
      this.frame(pen, found.corner, found.layer.pool, "#000000", 4, 2);
      this.frame(pen, found.corner, found.layer.pool, "#ffffff", 2, 2);
    }

    frame(pen, corner, size, strokeStyle, lineWidth, margin) {
      const [top, left] = corner.map((index, axis) => this.toPixel(index, axis) - margin);
      const [bottom, right] = corner.map((index, axis) => this.toPixel(index + size[axis], axis) + margin);
      Object.assign(pen, { strokeStyle, lineWidth }).strokeRect(left, top, right - left, bottom - top);
    }

    // Finds the finest cell on show that covers an element.
    cellAt(element) {
      for (const layer of this.drawn.toReversed()) {
        const steps = element.map((index, axis) => Math.floor((index - layer.corner[axis]) / layer.pool[axis]));
        if (steps.every((step, axis) => step >= 0 && step < layer.size[axis])) {
          const corner = steps.map((step, axis) => layer.corner[axis] + step * layer.pool[axis]);
          return { layer, corner, cell: steps[0] * layer.size[1] + steps[1] };
        }
      }
      return null;
    }

    // Gives the place of the cell that is drawn under a pointer.
    placeUnder(event) {
      const box = this.canvas.getBoundingClientRect();
      const shares = [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
      const [y, x] = shares.map((share, axis) =>
        clamp(Math.floor(share * this.pixels[axis]), 0, this.pixels[axis] - 1),
      );
      const found = Math.max(this.cells[y * this.pixels[1] + x], 0);
      const [layer, cell] = [this.drawn[Math.floor(found / LAYER)], found % LAYER];
      const steps = [Math.floor(cell / layer.size[1]), cell % layer.size[1]];
      const element = steps.map((step, axis) => {
        const [first, [start, stop]] = [layer.corner[axis] + step * layer.pool[axis], this.window[axis]];
        return clamp(Math.floor(start + shares[axis] * (stop - start)), first, first + layer.pool[axis] - 1);
      });
      return this.toPlace(element);
    }

    indexOf(offset) {
      const index = Array(this.data.rank).fill(0);
      let rest = offset;
      for (const [stride, axis] of this.data.strides) {
        index[axis] = Math.floor(rest / stride);
        rest -= index[axis] * stride;
      }
      return `${this.data.tensor}[${index.join(", ")}]`;
    }

    programOf(number) {
      const [x, y] = this.data.grid;
      return `program (${number % x}, ${Math.floor(number / x) % y}, ${Math.floor(number / x / y)})`;
    }

    // Says what is known of a cell, in pieces that are kept whole on a narrow screen.
    describe({ layer, cell }) {
      const [level, pool] = [layer.level[cell], layer.pool[0] * layer.pool[1]];
      const words = [`${this.indexOf(layer.at[cell])}:`];
      if (layer.actual)
        words.push(`value ${digits(layer.actual[cell], 7)},`, `expected ${digits(layer.expected[cell], 7)},`);
      words.push(
        this.spec.codes
          ? `${this.spec.codes[level]}.`
          : `${this.spec.label.replace("absolute ", "")} ${digits(level, 3)}.`,
      );
      const access = (op, program, lane) => {
        const { verb = "Written", place } = this.data.ops[op];
        return [`${verb} by ${this.programOf(program)},`, ...(lane >= 0 ? [`lane ${lane},`] : []), `at ${place}.`];
      };
      if (layer.program?.[cell] >= 0) words.push(...access(layer.op[cell], layer.program[cell], layer.lane?.[cell]));
      else if (layer.program && !this.spec.codes) words.push("No store of this launch wrote it.");
      if (layer.other?.[cell] >= 0) words.push(...access(layer.other_op[cell], layer.other[cell]));
      if (pool > 1)
        words.push(`It ${this.spec.codes ? "stands for" : "is the worst of"} ${layer.pool.join(" × ")} elements.`);
      return words;
    }
  }

  // The whole figure: its panels share one view, one cursor and one choice of program.
  class Heatmap extends HTMLElement {
    async connectedCallback() {
      if (this.panels) return;
      this.panels = [];
      const spec = JSON.parse(this.querySelector("script[type='application/json']").textContent);
      const arrays = await Promise.all(spec.arrays.map(unpacked));
      this.spec = spec;
      this.listings = [...this.querySelectorAll("script[type='text/plain']")].map((node) =>
        unescaped(node.textContent),
      );
      this.panels = spec.panels.map((data) => new Panel(data, spec, arrays));
      [this.active] = this.panels;
      this.build();
      this.reset();
      new ResizeObserver(() => this.draw()).observe(this.grid);
    }

    build() {
      const { spec, panels } = this;
      const button = (text, action, ariaLabel = text) =>
        Object.assign(make("button", "", text), { onclick: action, ariaLabel });
      this.grid = make("div", "panels", ...panels.map((panel) => panel.node));
      this.grid.style.setProperty("--height", panels[0].lengths[0] > 1 ? "240px" : "70px");
      this.answer = Object.assign(make("div", "answer"), { role: "status" });
      this.answer.style.setProperty("--panels", panels.length);
      this.listing = Object.assign(make("div", "listing"), { tabIndex: 0, ariaLabel: "The kernel" });
      this.slices = (panels[0].data.leading ?? []).map((size) =>
        Object.assign(make("input"), {
          type: "number",
          min: 0,
          max: size - 1,
          placeholder: "all",
          oninput: () => this.goToSlice(this.slice()),
        }),
      );
      const steppers = this.slices.map((input, axis) => make("label", "", `axis ${axis} `, input));
      if (steppers.length) {
        steppers.push(
          button("◀", () => this.stepSlice(-1), "Previous slice"),
          button("▶", () => this.stepSlice(1), "Next slice"),
        );
      }
      const picture = Object.assign(make("slot"), { hidden: true });
      const tools = [
        button(spec.codes ? "First fault" : "Worst element", () => this.goToWorst()),
        button("+", () => this.zoom(0.5), "Zoom in"),
        button("−", () => this.zoom(2), "Zoom out"),
        button("Reset", () => this.reset()),
        button("Picture", () => picture.toggleAttribute("hidden"), "Show or hide the static picture"),
      ];
      const axes = ["Down", "Across"].flatMap((word, axis) =>
        spec.axes[axis] ? [`${word}: ${spec.axes[axis]}. `] : [],
      );
      const parts = [
        make("div", "title", spec.title),
        make("div", "tools", ...tools, ...steppers),
        this.grid,
        make("div", "small", ...axes),
      ];
      const live = make(
        "div",
        "live",
        ...parts,
        this.key(),
        this.answer,
        this.listing,
        make("div", "small", spec.source),
      );
      this.attachShadow({ mode: "open" }).append(make("style", "", STYLE), live, picture);
      for (const panel of panels) this.listen(panel);
    }

    key() {
      const { codes, colours, label, floor, top, nan } = this.spec;
      const swatch = (background, className = "swatch") => {
        const node = make("span", className);
        node.style.background = background;
        return node;
      };
      const has = (level) => this.panels.some((panel) => panel.layers.some((layer) => layer.level.includes(level)));
      if (codes)
        return make(
          "div",
          "key",
          ...codes.flatMap((text, code) => (has(code) ? [make("span", "", swatch(colours[code]), text)] : [])),
        );
      const scale = swatch(`linear-gradient(to right, ${colours})`, "swatch scale");
      const nans = has(Number.NaN) ? [make("span", "", swatch(nan), "NaN")] : [];
      return make(
        "div",
        "key",
        `${label}, on a log scale:`,
        make("span", "", digits(floor, 2), scale, digits(top, 2)),
        ...nans,
      );
    }

    listen(panel) {
      let drag = null;
      const point = (event) => {
        this.active = panel;
        this.cursor = panel.placeUnder(event);
        this.tell();
      };
      Object.assign(panel.canvas, {
        onpointerdown: (event) => {
          drag = { from: [event.clientY, event.clientX], view: this.view, moved: false };
          panel.canvas.setPointerCapture(event.pointerId);
        },
        onpointermove: (event) => {
          if (!drag) return point(event);
          const moves = [event.clientY, event.clientX].map((now, axis) => drag.from[axis] - now);
          drag.moved ||= Math.hypot(...moves) > 6;
          const spans = drag.view.map(([start, stop]) => stop - start);
          if (drag.moved)
            this.look(
              spans.map((span, axis) => drag.view[axis][0] + span * (0.5 + moves[axis] / panel.pixels[axis])),
              spans,
            );
        },
        onpointerup: (event) => {
          if (drag && !drag.moved) {
            point(event);
            this.choose();
          }
          drag = null;
        },
        onpointercancel: () => {
          drag = null;
        },
        onwheel: (event) => {
          if (!event.ctrlKey) return; // a pinch on a touchpad comes with it
          event.preventDefault();
          this.zoom(event.deltaY > 0 ? 1.25 : 0.8);
        },
        onkeydown: (event) => this.press(event, panel),
      });
    }

    press(event, panel) {
      const actions = {
        ArrowUp: () => this.move(0, -1),
        ArrowDown: () => this.move(0, 1),
        ArrowLeft: () => this.move(1, -1),
        ArrowRight: () => this.move(1, 1),
        Enter: () => this.choose(),
        Escape: () => this.reset(),
        PageUp: () => this.stepSlice(-1),
        PageDown: () => this.stepSlice(1),
        "+": () => this.zoom(0.5),
        "-": () => this.zoom(2),
        w: () => this.goToWorst(),
      };
      if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      event.stopPropagation();
      this.active = panel;
      actions[event.key]();
    }

    reset() {
      this.cursor = null;
      this.programs = [];
      this.listing.hidden = true;
      this.look([0.5, 0.5], [1, 1]);
    }

    spans() {
      return this.view.map(([start, stop]) => stop - start);
    }

    // Shows this much of each axis, around a centre.
    look(centre, spans) {
      this.view = spans.map((wanted, axis) => {
        const span = clamp(wanted, Math.min(1, 1 / this.active.lengths[axis]), 1);
        const start = clamp(centre[axis] - span / 2, 0, 1 - span);
        return [start, start + span];
      });
      this.draw();
    }

    zoom(factor) {
      const centre = this.cursor ?? this.view.map(([start, stop]) => (start + stop) / 2);
      this.look(
        centre,
        this.spans().map((span, axis) => Math.max(span * factor, Math.min(span, 4 / this.active.lengths[axis]))),
      );
    }

    move(axis, step) {
      const { active } = this;
      const element = this.cursor ? active.toElement(this.cursor) : active.window.map(([start]) => start);
      if (this.cursor) element[axis] += step * (active.cellAt(element)?.layer.pool[axis] ?? 1);
      this.cursor = active.toPlace(active.toElement(active.toPlace(element)));
      const isInView = this.cursor.every((part, n) => part > this.view[n][0] && part < this.view[n][1]);
      if (isInView) this.tell();
      else this.look(this.cursor, this.spans());
    }

    goToWorst() {
      const worst = (panel) =>
        panel.layers.reduce((most, layer) => layer.level.reduce((a, b) => Math.max(a, severity(b)), most), 0);
      this.active = this.panels.reduce((best, panel) => (worst(panel) > worst(best) ? panel : best));
      this.cursor = this.active.toPlace(this.active.data.worst);
      this.look(
        this.cursor,
        this.spans().map((span, axis) => Math.min(span, 24 / this.active.lengths[axis])),
      );
      this.choose();
    }

    // Gives the matrix that the inputs name, counted through all leading axes, or null for all of them.
    slice() {
      if (this.slices.every((input) => input.value === "")) return null;
      const { leading } = this.panels[0].data;
      return leading.reduce(
        (number, size, axis) => number * size + clamp(Math.floor(Number(this.slices[axis].value)), 0, size - 1),
        0,
      );
    }

    sliceCount() {
      return (this.panels[0].data.leading ?? []).reduce((a, b) => a * b, 1);
    }

    stepSlice(step) {
      if (this.slices.length) this.goToSlice(clamp((this.slice() ?? -step) + step, 0, this.sliceCount() - 1));
    }

    goToSlice(number) {
      const [count, [left, right]] = [this.sliceCount(), this.view[1]];
      this.cursor = null;
      this.look(
        [number === null ? 0.5 : (number + 0.5) / count, (left + right) / 2],
        [number === null ? 1 : 1 / count, right - left],
      );
    }

    // Outlines the program of the cell under the cursor, and marks its line.
    choose() {
      const { active } = this;
      const { layer, cell } = (this.cursor && active.cellAt(active.toElement(this.cursor))) ?? {};
      this.programs = [layer?.program?.[cell], layer?.other?.[cell]].filter((number) => number >= 0);
      this.listing.hidden = !this.programs.length;
      if (this.programs.length) {
        const marked = [layer.op[cell], layer.other_op?.[cell]]
          .filter((op) => op >= 0)
          .map((op) => active.data.ops[op].row);
        const rows = this.listings[active.data.listing].split("\n").map((row, n) => {
          const [number, ...text] = row.split("\t");
          return make(
            "div",
            marked.includes(n) ? "marked" : "",
            `${marked.includes(n) ? "▸" : " "}${number.padStart(4)}  ${text.join("\t")}`,
          );
        });
        this.listing.replaceChildren(...rows);
        this.listing.scrollTop = rows[marked[0]].offsetTop - this.listing.clientHeight / 2;
      }
      this.draw();
    }

    draw() {
      const isZoomed = this.spans().some((span) => span < 1);
      for (const panel of this.panels) {
        panel.layOut(this.view);
        panel.paint(this.programs);
        panel.canvas.style.touchAction = isZoomed ? "none" : "auto"; // until then, a swipe scrolls the page
      }
      const [first, last] = this.view[0].map((part, end) =>
        Math.floor(part * this.sliceCount() + (end ? -1e-6 : 1e-6)),
      );
      const { leading } = this.panels[0].data;
      this.slices.forEach((input, axis) => {
        const stride = leading.slice(axis + 1).reduce((a, b) => a * b, 1);
        if (this.shadowRoot.activeElement !== input)
          input.value = first === last ? Math.floor(first / stride) % leading[axis] : "";
      });
      this.tell();
    }

    // Draws the cursor, and says what each panel holds there.
    tell() {
      const lines = this.panels.flatMap((panel) => {
        panel.show(this.cursor);
        const found = this.cursor && panel.cellAt(panel.toElement(this.cursor));
        const name = this.panels.length > 1 ? [make("b", "", panel.data.name), " "] : [];
        return found
          ? [make("div", "", ...name, ...panel.describe(found).map((words) => make("span", "", `${words} `)))]
          : [];
      });
      this.answer.replaceChildren(...(lines.length ? lines : [HINT]));
    }
  }

  customElements.define("tilescope-heatmap", Heatmap);
})();
