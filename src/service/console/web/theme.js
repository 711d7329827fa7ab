// Light or dark: as the system has it, until the user chooses the other.
import {withStorage} from './storage.js';

const system = matchMedia('(prefers-color-scheme: dark)');
const systemTheme = () => (system.matches ? 'dark' : 'light');

let chosen = withStorage('localStorage', storage => storage.getItem('theme'));

function apply() {
  const theme = chosen || systemTheme();
  document.documentElement.dataset.theme = theme;
  document.getElementById('theme').textContent = theme === 'dark' ? 'Light theme' : 'Dark theme';
}

export function toggleTheme() {
  const other = document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark';
  chosen = other === systemTheme() ? '' : other;
  withStorage('localStorage', storage => storage.setItem('theme', chosen));
  apply();
}

export function startTheme() {
  system.addEventListener('change', apply);
  document.getElementById('theme').addEventListener('click', toggleTheme);
  apply();
}
