// Makes and updates elements. Data enters a page only as text nodes and attribute values, and is never parsed as markup.

const LIVE_PROPERTIES = ["onclick", "onchange", "onmouseenter", "onmouseleave", "checked"];

/** @param {Child[]} children @returns {Node[]} */
function nodesOf(children) {
  return children.flatMap((child) => {
    if (Array.isArray(child)) return nodesOf(child);
    if (child instanceof Node) return [child];
    return child || child === 0 ? [document.createTextNode(String(child))] : [];
  });
}

/**
 * An element. Of its attributes, a function is a handler, `style` is an object, and false or undefined is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Record<string, any>} [attributes] or just its classes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const entries = Object.entries(typeof attributes === "string" ? { class: attributes || undefined } : attributes);
  for (const [name, value] of entries) {
    if (typeof value === "function" || name === "checked") Reflect.set(element, name, value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {HTMLElement} old @param {HTMLElement} fresh */
function adopt(old, fresh) {
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    // The server's policy forbids setting that attribute, but not the object behind it.
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else old.setAttribute(name, value);
  }
  for (const name of LIVE_PROPERTIES) if (name in fresh) Reflect.set(old, name, Reflect.get(fresh, name));
  patch(old, [...fresh.childNodes]);
}

/**
 * Makes `parent` show `children`, changing its nodes in place so that the focus and a selection outlast an update.
 * The children are used up: an element that is held elsewhere must not be among them.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const nodes = nodesOf(children);
  const olds = [...parent.childNodes];
  for (const old of olds.slice(nodes.length)) old.remove();
  nodes.forEach((fresh, index) => {
    const old = olds[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old instanceof HTMLElement && fresh instanceof HTMLElement) adopt(old, fresh);
    else if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
  });
}

/** @param {string} label @param {() => unknown} onclick @param {string} [kind] its class */
export const button = (label, onclick, kind) => h("button", { type: "button", class: kind, onclick }, label);

/** @param {string} href @param {...Child} children */
export const link = (href, ...children) => h("a", { href }, children);

/** Has the browser download an address, or save a Blob. @param {string | Blob} source @param {string} name */
export function download(source, name) {
  const href = typeof source === "string" ? source : URL.createObjectURL(source);
  h("a", { href, download: name }).click();
  if (href !== source) setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * Shows a dialog, and gives whether the user chose `verb`. Without a verb it can only be closed.
 * @param {string} title
 * @param {Child} body
 * @param {string} [verb]
 * @returns {Promise<boolean>}
 */
export function dialog(title, body, verb) {
  const element = h(
    "dialog",
    { "aria-label": title },
    h("h2", {}, title),
    h("div", {}, body),
    h(
      "form",
      { method: "dialog", class: "actions" },
      h("button", { autofocus: true }, verb ? "Go back" : "Close"),
      verb && h("button", { value: "yes", class: "primary danger" }, verb),
    ),
  );
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => {
    element.onclose = () => {
      element.remove();
      resolve(element.returnValue === "yes");
    };
  });
}
