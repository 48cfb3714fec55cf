// Hosts' names as links, without the domain that all of them share.

import { h } from "./dom.js";
import { urlWith } from "./route.js";
import { number } from "./format.js";

let domain = "";

// Remembers the domain that all the hosts share, and returns it with its leading dot.
export function learnDomain(hosts) {
  const first = hosts[0]?.host ?? "";
  domain = /^[\d.]+$/.test(first) ? "" : first.replace(/^[^.]*/, "");
  while (domain && !hosts.every(({ host }) => host.endsWith(domain))) domain = domain.replace(/^\.[^.]*/, "");
  return domain;
}

export const shortName = (name) => (domain && name.endsWith(domain) ? name.slice(0, -domain.length) : name);

export const hostLink = (name) =>
  h("a", { key: name, class: "name", href: urlWith({ host: name }), title: name }, shortName(name));

// Links to the first few hosts. The rest are behind `href`, or else in a <details>.
export function hostLinks(names, href, first = 4) {
  const most = names.length <= first * 1.5 ? names.length : first;
  const rest = names.slice(most);
  const more = `and ${number(rest.length)} more`;
  const others = () =>
    href
      ? h("a", { href }, more)
      : h("details", {}, h("summary", {}, more), h("div", { class: "names" }, rest.map(hostLink)));
  return h("div", { class: "names" }, names.slice(0, most).map(hostLink), rest.length > 0 && others());
}
