// Labelled controls, forms and dialogs.

import { fill, h, newId, plain } from "./dom.js";
import { button, failure, whileBusy } from "./widgets.js";

/** @import { Attributes, Child } from "./dom.js" */

/**
 * @param {Child} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  const hintId = newId();
  control.id ||= newId();
  if (hint) control.setAttribute("aria-describedby", hintId);
  return h(
    "div.field",
    h("label", { for: control.id }, label),
    control,
    hint && h("small", { id: hintId }, hint),
  );
}

/** @param {Attributes} [attributes] */
export function input(attributes) {
  return h("input", {
    type: "text",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
}

/**
 * @param {string} value
 * @param {Attributes} [attributes]
 */
export function textArea(value, attributes) {
  return Object.assign(h("textarea", { rows: 4, spellcheck: "false", ...attributes }), { value });
}

/**
 * For text that may have line breaks, which an input would drop. It grows with what it holds.
 * @param {string} [value]
 */
export const paragraph = (value = "") => textArea(value, { rows: 1, class: "growing", spellcheck: "true" });

/**
 * @param {(string | [string, string])[]} options Each a value, or a value and its label.
 * @param {string} [chosen]
 * @param {Attributes} [attributes]
 */
export function select(options, chosen, attributes = {}) {
  const all = options.map((option) => {
    const [value, label] = typeof option === "string" ? [option, option] : option;
    return h("option", { value, selected: value === chosen }, plain(label));
  });
  return h("select", attributes, all);
}

/**
 * @param {string} label
 * @param {boolean} checked
 */
export function checkbox(label, checked) {
  const control = h("input", { type: "checkbox", checked });
  return { control, element: h("label.check", control, label) };
}

/**
 * Offers values while the person types. Returns the list, which goes beside the control.
 * @param {HTMLInputElement} control
 * @param {(typed: string) => Promise<string[]>} find
 */
export function suggestions(control, find) {
  const list = h("datalist", { id: newId() });
  const update = async () => {
    const found = await find(control.value).catch(() => []);
    fill(
      list,
      found.map((value) => h("option", { value })),
    );
  };
  control.setAttribute("list", list.id);
  control.addEventListener("focus", update, { once: true });
  control.addEventListener("input", debounced(update));
  return list;
}

/** @param {() => unknown} action */
export function debounced(action) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, 200);
  };
}

/** @param {string} text */
export const namesIn = (text) => text.split(/[\s,]+/).filter(Boolean);

/**
 * If `submit` fails, the form says why and keeps what was typed.
 * @param {{label: string, submit: () => unknown, kind?: string, beside?: Child}} action
 * @param {Child[]} children
 */
export function form({ label, submit, kind = "primary", beside }, ...children) {
  const [fault, confirm] = [h("div.fault"), h(`button.button.${kind}`, { type: "submit" }, label)];
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    fill(fault);
    whileBusy(confirm, submit).catch((error) =>
      fill(fault, failure(error)).scrollIntoView({ block: "nearest" }),
    );
  };
  return h("form.form", { onsubmit }, ...children, fault, h("footer", beside, confirm));
}

/**
 * @param {string} title
 * @param {(close: () => void) => Child} content
 * @param {"drawer" | ""} [kind]
 */
export function dialog(title, content, kind = "") {
  const element = h(`dialog.${kind}`, { "aria-label": title });
  element.addEventListener("close", () => element.remove());
  const close = () => element.close();
  const dismiss = button("", close, { kind: "quiet", symbol: "close", name: "Close" });
  document.body.append(
    fill(element, h("header", h("h2", title), dismiss), h("div.dialog-body", content(close))),
  );
  element.showModal();
  /** @type {HTMLElement | null} */ (element.querySelector("input, select, textarea"))?.focus();
  return element;
}

/**
 * A dialog that closes once its action has succeeded.
 * @param {{title: string, label: string, submit: () => unknown, kind?: string}} action
 * @param {Child[]} children
 */
export function ask({ title, label, submit, kind }, ...children) {
  dialog(title, (close) => {
    const finish = async () => {
      await submit();
      close();
    };
    return form({ label, kind, submit: finish, beside: button("Cancel", close) }, ...children);
  });
}
