// Shortcuts. Everything is also reached by Tab.
import {toggleTheme} from './theme.js';

function actionFor(key) {
  const page = /^[1-9]$/.test(key) && document.querySelectorAll('nav a')[key - 1];
  const search = key === '/' && document.querySelector('main input');
  if (page) return () => page.click();
  if (search) return () => search.focus();
  return key === 't' && toggleTheme;
}

export function startKeys() {
  document.addEventListener('keydown', event => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target instanceof HTMLInputElement) {
      if (event.key === 'Escape') document.querySelector('main').focus();
      return;
    }
    const action = actionFor(event.key);
    if (!action) return;
    event.preventDefault();
    action();
  });
}
