// Builds and updates the page's elements.

type Attributes = Readonly<Record<string, string | number | boolean | undefined>>;
export type Child = Node | string | false | null | undefined;

const present = (children: readonly Child[]) => children.filter((child): child is Node | string => !!child);

const builderFor =
  (namespace: string) =>
  (tag: string, attributes: Attributes = {}, ...children: Child[]): Element => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes))
      if (value !== undefined) element.setAttribute(name, String(value));
    element.append(...present(children));
    return element;
  };

/** A string among the children becomes text, never markup. */
export const html = builderFor("http://www.w3.org/1999/xhtml");
export const svg = builderFor("http://www.w3.org/2000/svg");

export const byId = (id: string) => document.getElementById(id) as HTMLElement;

/** Changes only what differs, so that focus, scrolling and selected text outlive an update. */
export function show(parent: Element, ...children: Child[]): void {
  const wanted = present(children).map((child) => (typeof child === "string" ? new Text(child) : child));
  for (const [index, next] of wanted.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (!old.isEqualNode(next)) update(old, next);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

function update(old: ChildNode, next: Node): void {
  if (!(old instanceof Element && next instanceof Element) || old.tagName !== next.tagName) {
    old.replaceWith(next);
    return;
  }
  // Whether details are open is the reader's choice.
  for (const name of old.getAttributeNames())
    if (name !== "open" && !next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) old.setAttribute(name, value);
  show(old, ...next.childNodes);
}
