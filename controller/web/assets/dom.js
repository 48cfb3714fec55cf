// Draws by patching what is there, so that focus, selection, scrolling and open <details> survive an
// update. Strings only ever become text nodes and attribute values.

export const byId = (id) => document.getElementById(id);

// Describes an element. The attribute `key` tells it from its siblings.
export function h(tag, { key, ...attributes }, ...children) {
  return { tag, key, attributes, children };
}

const isAbsent = (value) => value === null || value === undefined || value === false;
const drawn = new WeakMap();

function setAttributes(element, attributes) {
  const before = drawn.get(element)?.attributes ?? {};
  for (const name in { ...before, ...attributes }) {
    const value = attributes[name];
    if (value === before[name]) continue;
    if (isAbsent(value)) element.removeAttribute(name);
    else element.setAttribute(name, value);
  }
}

function patch(parent, children) {
  const old = new Map([...parent.childNodes].map((node) => [drawn.get(node)?.name ?? node, node]));
  const seen = new Map();
  const nodes = children
    .flat(Infinity)
    .filter((child) => !isAbsent(child) && child !== "")
    .map((child) => {
      const kind = `${child.tag} ${child.key}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      const name = `${seen.get(kind)} ${kind}`;
      const node =
        old.get(name) ?? (child.tag ? document.createElement(child.tag) : document.createTextNode(""));
      old.delete(name);
      if (child.tag) {
        setAttributes(node, child.attributes);
        patch(node, child.children);
      } else if (node.textContent !== String(child)) {
        node.textContent = child;
      }
      drawn.set(node, { name, attributes: child.attributes });
      return node;
    });
  for (const node of old.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

export function draw(parent, ...children) {
  const focused = document.activeElement;
  patch(parent, children);
  // An element that moves loses the focus.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

// Pairs of a name and a value. Those with no value are left out.
export function facts(...pairs) {
  const pair = ([name, value]) => [h("dt", { key: name }, name), h("dd", { key: name }, value)];
  return h("dl", {}, pairs.filter(([, value]) => value).map(pair));
}

// The items under each name that `namesOf` gives them, in the order of first appearance.
export function groupBy(items, namesOf) {
  const groups = new Map();
  for (const item of items) {
    for (const name of namesOf(item)) {
      if (!groups.has(name)) groups.set(name, []);
      groups.get(name).push(item);
    }
  }
  return groups;
}
