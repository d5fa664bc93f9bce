// Charts over time. The pointer or the arrow keys pick a moment, whose values are shown and read out.

import { fill, h, svg } from "./dom.js";
import { localTime } from "./format.js";

/** @typedef {{name: string, colour: string, values: (number | null)[]}} Series */

const SIZE = 1000;

/**
 * @param {object} chart
 * @param {string} chart.title
 * @param {"bars" | "lines"} chart.kind Bars are stacked.
 * @param {number[]} chart.times
 * @param {Series[]} chart.series
 * @param {(value: number) => string} chart.format
 * @param {string} chart.none What to say if there is no value.
 */
export function chart({ title, kind, times, series, format, none }) {
  const heights = times.map((_, at) => {
    const values = series.map(({ values }) => values[at] ?? 0);
    return kind === "bars" ? values.reduce((sum, value) => sum + value, 0) : Math.max(0, ...values);
  });
  const highest = Math.max(...heights);
  const top = roundUp(Math.max(highest, kind === "bars" ? 2 : 0) || 2);
  const step = SIZE / times.length;
  const shapes = kind === "bars" ? bars(series, step, top) : lines(series, step, top);
  const [marker, tip] = [h("div.marker", { hidden: true }), h("div.tip", { hidden: true, role: "status" })];
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    ...shapes,
  );
  const attributes = {
    tabindex: 0,
    role: "group",
    "aria-label": `${title}. The arrow keys move through time.`,
  };
  const plot = h("div.plot", attributes, marker, drawing, tip, !highest && h("p.none", none));
  let picked = times.length - 1;

  /** @param {number} at */
  function pick(at) {
    picked = Math.max(0, Math.min(times.length - 1, at));
    const rows = series.map(({ name, colour, values }) => {
      const value = values[picked];
      return h("div", swatch(colour), name, h("b", value == null ? "none" : format(value)));
    });
    fill(tip, h("strong", clock(times[picked])), rows);
    const share = (picked / times.length) * 100;
    Object.assign(marker.style, { left: `${share}%`, width: `${100 / times.length}%` });
    Object.assign(
      tip.style,
      share > 50 ? { left: "", right: `${101 - share}%` } : { left: `${share + 4}%`, right: "" },
    );
    marker.hidden = tip.hidden = false;
  }

  plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    pick(Math.floor(((clientX - left) / width) * times.length));
  };
  plot.onkeydown = ({ key }) =>
    void (key.startsWith("Arrow") && pick(picked + ({ ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0)));
  plot.onfocus = () => pick(picked);
  plot.onpointerleave = plot.onblur = () => void (marker.hidden = tip.hidden = true);

  const moments = [0.1, 0.3, 0.5, 0.7, 0.9].map((share) => {
    const at = Math.floor(share * times.length);
    const label = h("span", clock(times[at]));
    label.style.left = `${((at + 0.5) / times.length) * 100}%`;
    return label;
  });
  return h(
    "figure.chart",
    h(
      "div.y-axis",
      [top, top / 2, 0].map((value) => h("span", value ? format(value) : "0")),
    ),
    plot,
    h("div.x-axis", moments),
    h(
      "figcaption.legend",
      series.map(({ name, colour }) => h("span", swatch(colour), name)),
    ),
  );
}

/**
 * @param {Series[]} series
 * @param {number} step
 * @param {number} top
 */
function bars(series, step, top) {
  /** @type {number[]} */
  const reached = [];
  return series.map(({ colour, values }) => {
    const boxes = values.map((value, at) => {
      if (!value) return "";
      const [base, height] = [reached[at] ?? SIZE, (value / top) * SIZE];
      reached[at] = base - height;
      return `M${(at + 0.14) * step} ${base}v${-height}h${step * 0.72}v${height}z`;
    });
    return svg("path", { class: `bar ${colour}`, d: boxes.join("") });
  });
}

/**
 * A moment without a value leaves a gap, and one between two gaps is a dot.
 * @param {Series[]} series
 * @param {number} step
 * @param {number} top
 */
function lines(series, step, top) {
  return series.flatMap(({ colour, values }) => {
    const points = values.map(
      (value, at) => value != null && `${(at + 0.5) * step} ${SIZE - (value / top) * SIZE}`,
    );
    const line = points.map((point, at) => (point ? `${points[at - 1] ? "L" : "M"}${point}` : ""));
    const dots = points.map((point, at) =>
      point && !points[at - 1] && !points[at + 1] ? `M${point}h0` : "",
    );
    return [
      svg("path", { class: `line ${colour}`, d: line.join("") }),
      svg("path", { class: `line dots ${colour}`, d: dots.join("") }),
    ];
  });
}

/**
 * To a value whose half is round too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  const top = power * ([1, 1.2, 1.6, 2, 4, 6, 8].find((factor) => factor * power >= value) ?? 10);
  return Number(top.toPrecision(2));
}

/** @param {string} colour */
const swatch = (colour) => h(`i.swatch.${colour}`);

/** @param {number} [time] */
const clock = (time = 0) => localTime(time).slice(11, 16);
