// Builds elements. A string is always text, and a character that would not be seen is shown by its number.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

// Controls, format characters, blanks other than the space, and whatever a font draws as nothing.
const UNSEEN = /((?![ \n\t]|\r\n)[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag | `${Tag}.${string}`} selector A tag, and its classes after dots.
 * @param {Attributes | Child} [first]
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(selector, first, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(/** @type {Tag} */ (tag));
  element.classList.add(...classes.filter(Boolean));
  if (first && typeof first === "object" && !(first instanceof Node) && !Array.isArray(first)) {
    setAll(element, first);
  } else {
    children.unshift(first);
  }
  return fill(element, ...children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  setAll(element, attributes);
  element.append(...children);
  return element;
}

/**
 * Replaces what an element holds.
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(2)) {
    if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) appendText(fragment, String(child));
  }
  parent.replaceChildren(fragment);
  return parent;
}

/**
 * For the places that take only a string, such as an option or the window's title.
 * @param {string} text
 */
export function plain(text) {
  return text.replace(new RegExp(UNSEEN, "gu"), (letter) => `[${numberOf(letter)}]`);
}

/** @param {string} text */
export const hasUnseen = (text) => UNSEEN.test(text);

let lastId = 0;
export const newId = () => `id-${++lastId}`;

/**
 * @param {DocumentFragment} parent
 * @param {string} text
 */
function appendText(parent, text) {
  text.split(UNSEEN).forEach((part, index) => {
    parent.append(index % 2 ? h("span.unseen", { title: "An invisible character" }, numberOf(part)) : part);
  });
}

/** @param {string} letter */
function numberOf(letter) {
  return `U+${letter.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}

/**
 * @param {Element} element
 * @param {Attributes} attributes
 */
function setAll(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, String(value));
  }
}
