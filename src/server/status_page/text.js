// Elements and numbers. Strings only ever become text nodes: labels come from records.

export function element(name, className, ...children) {
  const node = document.createElement(name);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export function shape(name, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.append(...children);
  return node;
}

/** Spells out control characters, and those that reorder or hide text. */
export function visible(text) {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (it) => `\\u{${it.codePointAt(0).toString(16)}}`);
}

function scaled(value, base, units) {
  let power = 0;
  for (; value >= 999.5 && power < units.length - 1; power++) value /= base;
  return Number(value.toPrecision(value < 1 ? 2 : 3)) + units[power];
}

export const count = (value) => scaled(value, 1000, ["", "k", "M", "G", "T"]);
export const size = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
export const perSecond = (rate, format = count) => (rate === null ? "…" : `${format(rate)}/s`);

export function period(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.max(0, Math.round(seconds / length))} ${unit}`;
}
