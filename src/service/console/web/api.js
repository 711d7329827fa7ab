// Asking the broker. Statistics come as `busker --json` prints them: a field with no value is absent.

const PATIENCE_MS = 25000;

// Throws an Error that says why, for people.
export async function ask(what, query = {}) {
  let response;
  try {
    response = await fetch(`api/${what}?${new URLSearchParams(query)}`,
      {signal: AbortSignal.timeout(PATIENCE_MS)});
  } catch (_) {
    throw new Error('the broker does not answer');
  }
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}
