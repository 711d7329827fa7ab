// `kind` is localStorage or sessionStorage. A browser that is set to keep nothing throws, and a
// value then lasts only as long as the page.
export function withStorage(kind, use) {
  try {
    return use(window[kind]);
  } catch (_) {
    return null;
  }
}
