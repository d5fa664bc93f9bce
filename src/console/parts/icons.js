// Line icons on a grid of 20 by 20.

import { svg } from "./dom.js";

const RING = "M10 2.5a7.5 7.5 0 1 0 0 15a7.5 7.5 0 0 0 0-15";
const PATHS = {
  overview: "M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z",
  endpoint: "M7 2.5V6M13 2.5V6M4.5 6h11v3a5.5 5.5 0 0 1-11 0zM10 14.5v3",
  server: "M3 3.5h14V9H3zM3 11h14v5.5H3zM6 6.25h.01M6 13.75h.01",
  agent: "M4 7h12v9H4zM10 7V3.5M7.5 11v1M12.5 11v1M1.5 11v2M18.5 11v2",
  user: "M10 3a3.2 3.2 0 1 0 0 6.4A3.2 3.2 0 0 0 10 3M3.5 17c.7-3 3.2-4.5 6.5-4.5s5.8 1.5 6.5 4.5",
  policy: "M10 2.5l6.5 2.2V10c0 3.6-2.6 6.2-6.5 7.5C6.1 16.2 3.5 13.6 3.5 10V4.7zM7.3 10l1.9 1.9 3.5-3.7",
  audit: "M4.5 2.5h11v15h-11zM7.5 6.5h5M7.5 10h5M7.5 13.5h3",
  approval: "M3 11l2-7.5h10l2 7.5v5.5H3zM3 11h4l1 2h4l1-2h4",
  allowed: `${RING}M6.8 10.2l2.2 2.2 4.2-4.6`,
  refused: `${RING}M4.8 4.8l10.4 10.4`,
  info: `${RING}M10 9.5v4M10 6.5h.01`,
  clock: `${RING}M10 6v4l2.5 2`,
  theme: `${RING}v15M10 6l5 0M10 10h7.5M10 14h5`,
  warning: "M10 3l8 13.5H2zM10 8.5v3M10 14h.01",
  lock: "M4.5 9h11v8h-11zM7 9V6a3 3 0 0 1 6 0v3",
  key: "M6.5 10a3.5 3.5 0 1 0 0 7a3.5 3.5 0 0 0 0-7M9 11l7.5-7.5M14 6l2.5 2.5",
  search: "M9 3a6 6 0 1 0 0 12A6 6 0 0 0 9 3M13.5 13.5L17 17",
  plus: "M10 4v12M4 10h12",
  close: "M5 5l10 10M15 5L5 15",
  check: "M4 10.5l4 4 8-9",
  copy: "M7 7h10v10H7zM13 4V3H3v10h1",
  play: "M6 4l10 6-10 6z",
  download: "M10 3v10M6 9.5l4 4 4-4M3.5 17h13",
  menu: "M3 5h14M3 10h14M3 15h14",
  exit: "M8 3H3.5v14H8M8 10h9M13.5 6.5L17 10l-3.5 3.5",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 20 20", "aria-hidden": "true" },
    svg("path", { d: PATHS[name] }),
  );
}
