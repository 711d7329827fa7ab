// Asking the broker. Statistics come as `busker --json` prints them: a field with no value is absent.
import {currentToken, setToken} from './token.js';

const PATIENCE_MS = 25000;

// Throws an Error that says why, for people. It has a `status` if the broker answered.
export async function askWith(token, what, query = {}, signal = null) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  const request = new AbortController(), abort = () => request.abort();
  const timer = setTimeout(abort, PATIENCE_MS);
  signal?.addEventListener('abort', abort);
  let response, text;
  try {
    response = await fetch(`api/${what}?${new URLSearchParams(given)}`,
      {signal: request.signal, headers: token ? {Authorization: `Bearer ${token}`} : {}});
    text = await response.text();
  } catch (_) {
    throw new Error('the broker does not answer');
  } finally {
    clearTimeout(timer);
  }
  if (!response.ok) throw Object.assign(new Error(text.trim()), {status: response.status});
  return JSON.parse(text);
}

// If the token has been revoked, this signs out and asks again.
export async function ask(what, query, signal) {
  const token = currentToken();
  try {
    return await askWith(token, what, query, signal);
  } catch (error) {
    if (!token || error.status !== 401) throw error;
    if (token === currentToken()) setToken(null, true);
    return ask(what, query, signal);
  }
}
