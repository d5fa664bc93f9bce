// A list that is searched and paged by the gateway.

import { fill, h } from "./dom.js";
import { number } from "./format.js";
import { debounced, input } from "./forms.js";
import { icon } from "./icons.js";
import { parameter, remember } from "./navigation.js";
import { button, empty, failure } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * The event `reload` makes it load its page again.
 * @template Item
 * @param {object} list
 * @param {string} list.noun In the plural.
 * @param {(query: {search: string, offset: number, limit: number}) => Promise<Page<Item>>} list.load
 * @param {(items: Item[]) => Child} list.show
 * @param {Child} list.none For a list that is empty without any search.
 * @param {number} [list.limit]
 * @param {string} [list.name] Tells it from another list in the page's address.
 * @param {Child} [list.controls]
 */
export async function paged({ noun, load, show, none, limit = 50, name = "", controls }) {
  const [searchKey, offsetKey] = [`${name}search`, `${name}offset`];
  const search = input({ type: "search", value: parameter(searchKey), "aria-label": `Search ${noun}` });
  search.placeholder = `Search ${noun}`;
  const [results, range] = [h("div"), h("span.muted", { role: "status" })];
  let [offset, turn] = [Math.max(0, Math.trunc(Number(parameter(offsetKey))) || 0), 0];
  const previous = button("Previous", () => move(Math.max(0, offset - limit)));
  const next = button("Next", () => move(offset + limit));
  const toolbar = h("div.toolbar", h("div.search", icon("search"), search), controls);
  const pager = h("div.pager", range, previous, next);

  async function draw() {
    const mine = ++turn;
    const { total, items } = await load({ search: search.value, offset, limit });
    if (mine !== turn) return;
    if (!items.length && offset) return move(0);
    const nothing = search.value ? empty("search", `No ${noun} match`, "Try a shorter search.") : none;
    fill(results, items.length ? show(items) : nothing);
    fill(range, `${number(offset + 1)} to ${number(offset + items.length)} of ${number(total)}`);
    [previous.disabled, next.disabled] = [offset === 0, offset + limit >= total];
    [pager.hidden, toolbar.hidden] = [total <= limit, !search.value && !controls && total <= 6 && turn === 1];
  }

  /**
   * @param {number} to
   * @returns {Promise<void>}
   */
  async function move(to) {
    offset = to;
    if (results.isConnected) remember({ [searchKey]: search.value, [offsetKey]: offset || null });
    await draw().catch((error) => fill(results, failure(error)));
    if (toolbar.getBoundingClientRect().top < 0) toolbar.scrollIntoView();
  }

  search.addEventListener(
    "input",
    debounced(() => move(0)),
  );
  await draw();
  return h("div.paged", { onreload: () => move(offset) }, toolbar, results, pager);
}

/**
 * A `load` for a list that the browser already has.
 * @template Item
 * @param {Item[]} all
 * @param {(item: Item) => string} textOf
 */
export function inMemory(all, textOf) {
  /** @param {{search: string, offset: number, limit: number}} query */
  return async ({ search, offset, limit }) => {
    const found = all.filter((item) => textOf(item).toLowerCase().includes(search.trim().toLowerCase()));
    return { total: found.length, items: found.slice(offset, offset + limit) };
  };
}
