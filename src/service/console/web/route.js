// Where the user is: #/PAGE?NAME=VALUE, so that every view can be linked to.

export function currentRoute() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  return {page, query: Object.fromEntries(new URLSearchParams(query))};
}

export function link(page, query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ''));
  return `#/${page}${String(text) && '?'}${text}`;
}

// Changes the query with no new entry in the history. An empty value removes a name.
export function refine(changes) {
  const {page, query} = currentRoute();
  location.replace(link(page, {...query, ...changes}));
}
