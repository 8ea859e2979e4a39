// The place in the console, kept in the URL's fragment so that it can be bookmarked and shared.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Stays in the current namespace, unless `params` names another. */
export function linkTo(page, params = {}) {
  return `#/${page}${queryString({ namespace: currentRoute().params.namespace, ...params })}`;
}

/** Notes a page's own state in the URL, without drawing the page again. */
export function remember(changes) {
  const { page, params } = currentRoute();
  history.replaceState(null, "", linkTo(page, { ...params, ...changes }));
}
