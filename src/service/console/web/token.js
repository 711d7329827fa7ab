// The token that the user signed in with. It is kept in sessionStorage, so it ends with the tab.
import {withStorage} from './storage.js';

let token = withStorage('sessionStorage', storage => storage.getItem('token'));
let revoked = false;

export const currentToken = () => token;
export const wasRevoked = () => revoked;

// Null signs out.
export function setToken(value, becauseRevoked = false) {
  token = value;
  revoked = becauseRevoked;
  withStorage('sessionStorage', storage => (value ? storage.setItem('token', value) : storage.removeItem('token')));
  window.dispatchEvent(new Event('tokenchange'));
}
