// Signing in with a token, to see the messages that its rights allow.
import {ask, askWith} from './api.js';
import {h, render} from './dom.js';
import {button, note, problem} from './parts.js';
import {currentToken, setToken} from './token.js';

const dialog = document.querySelector('dialog');
let caller = {}; // {tokens: whether the broker has any, name}

export const acceptsTokens = () => Boolean(caller.tokens);

export async function checkCaller() {
  const token = currentToken();
  const found = await ask('caller').catch(() => null);
  if (!found || token !== currentToken()) return;
  caller = found;
  if (token && !found.name) setToken(null, true); // a broker that was started with no tokens ignores it
}

async function signIn(event) {
  event.preventDefault();
  const token = event.target.elements.token.value.trim();
  const wrong = 'The broker does not know that token.';
  if (!/^[!-~]+$/.test(token)) return drawForm(wrong); // no header could carry it
  try {
    const found = await askWith(token, 'caller');
    if (!found.name) return drawForm(wrong);
    caller = found;
  } catch (error) {
    return drawForm(error.status === 401 ? wrong : `Cannot sign in: ${error.message}.`);
  }
  dialog.close();
  return setToken(token);
}

function drawForm(error) {
  render(dialog, h('form', {onsubmit: signIn},
    h('h2', {}, 'Sign in'),
    note('Paste a token that ', h('code', {}, 'busker token'), ' made. This tab keeps it until you sign out or close the tab.'),
    !window.isSecureContext && problem('This connection is not encrypted, so others on the network could read the token.', 'amber'),
    h('input', {type: 'password', name: 'token', 'aria-label': 'Token', placeholder: 'Token', autocomplete: 'off', required: true}),
    error && problem(error),
    h('div', {class: 'controls'}, h('button', {type: 'submit'}, 'Sign in'), button('Cancel', () => dialog.close()))));
}

function openForm() {
  drawForm();
  dialog.showModal();
}

dialog.addEventListener('close', () => dialog.querySelector('form').reset()); // leave no copy of the token

export const signInButton = label => button(label, openForm);

export function account() {
  if (!currentToken()) return acceptsTokens() && signInButton('Sign in');
  return [caller.name && h('span', {class: 'caller', title: `Signed in as ${caller.name}`}, caller.name),
    button('Sign out', () => setToken(null))];
}
