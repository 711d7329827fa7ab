// Describing a page, and changing the document to match, so that focus and selection outlive an
// update. A string is only ever a text node or an attribute's value.

const SVG_TAGS = ['svg', 'path', 'rect'];
const shown = new WeakMap(); // each node's latest description

const isPresent = value => value !== false && value !== null && value !== undefined;

// An attribute named `key` identifies an element among its siblings; `onclick` and such handle events.
export function h(tag, attributes, ...children) {
  return {tag, attributes, children};
}

function create(wanted) {
  if (!wanted.tag) return document.createTextNode('');
  if (!SVG_TAGS.includes(wanted.tag)) return document.createElement(wanted.tag);
  return document.createElementNS('http://www.w3.org/2000/svg', wanted.tag);
}

// Only what the description changed, so that what the user opened stays open.
function setAttributes(element, before, after) {
  for (const name of Object.keys({...before, ...after})) {
    const value = after[name];
    if (name === 'key' || name === 'value' || value === before[name]) continue;
    if (name.startsWith('on')) element[name] = value;
    else if (isPresent(value)) element.setAttribute(name, value === true ? '' : value);
    else element.removeAttribute(name);
  }
}

// Once the user has typed, a field no longer shows its `value` attribute, so the property is set.
// What is being typed is left alone until the description changes.
function setValue(input, before, value) {
  if (input.value !== value && (value !== before || input !== document.activeElement)) input.value = value;
}

function update(node, wanted) {
  if (!wanted.tag) {
    if (node.data !== wanted.text) node.data = wanted.text;
  } else {
    const before = shown.has(node) ? shown.get(node).attributes : {};
    setAttributes(node, before, wanted.attributes);
    if ('value' in wanted.attributes) setValue(node, before.value, wanted.attributes.value);
    renderChildren(node, wanted.children);
  }
  shown.set(node, wanted);
}

function identify(children) {
  const seen = new Map();
  return children.flat(Infinity).filter(isPresent).map(child => {
    const wanted = child.tag ? child : {text: String(child), attributes: {}};
    const kind = `${wanted.tag} ${wanted.attributes.key}`;
    seen.set(kind, (seen.get(kind) || 0) + 1);
    return {...wanted, identity: `${seen.get(kind)} ${kind}`};
  });
}

function renderChildren(parent, children) {
  const wanted = identify([children]);
  const nodes = new Map(wanted.map(child => [child.identity, null]));
  for (const node of [...parent.childNodes]) {
    const identity = shown.has(node) && shown.get(node).identity;
    if (nodes.has(identity)) nodes.set(identity, node);
    else node.remove();
  }
  let place = parent.firstChild;
  for (const child of wanted) {
    const node = nodes.get(child.identity) || create(child);
    update(node, child);
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
}

// The first control in the nearest of these elements that is still on the page and has one.
function nearestControl(ancestors) {
  const controls = ancestors.filter(each => each.isConnected).map(each =>
    (each.matches('main') ? each : each.querySelector('a, button, input, summary')));
  return controls.find(Boolean);
}

// A browser drops the focus of an element that is moved or removed, and Tab would then start again
// from the top of the page.
export function render(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const ancestors = [];
  for (let each = focused; each && parent.contains(each); each = each.parentNode) ancestors.push(each);
  renderChildren(parent, children);
  if (!focused || focused === document.activeElement) return;
  (focused.isConnected ? focused : nearestControl(ancestors))?.focus({preventScroll: true});
}

// For a handler that has changed what should be shown.
export function redraw() {
  window.dispatchEvent(new Event('redraw'));
}
