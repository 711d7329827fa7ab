// Shortcuts. Everything is also reached by Tab.
import {toggleTheme} from './theme.js';

function actionFor(key) {
  const page = /^[1-9]$/.test(key) && document.querySelectorAll('nav a')[key - 1];
  const search = key === '/' && document.querySelector('main input');
  if (page) return () => page.click();
  if (search) return () => search.focus();
  return key === 't' && toggleTheme;
}

// Some browsers clear a search field on Escape and some do not, and none reports it after a blur.
function clearAndLeave(input) {
  input.value = '';
  input.dispatchEvent(new Event('input'));
  document.querySelector('main').focus({preventScroll: true});
}

export function startKeys() {
  document.addEventListener('keydown', event => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog').open) return;
    if (event.target instanceof HTMLInputElement) {
      if (event.key === 'Escape' && !event.isComposing) clearAndLeave(event.target);
      return;
    }
    const action = actionFor(event.key);
    if (!action) return;
    event.preventDefault();
    action();
  });
}
