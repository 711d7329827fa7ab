// Reading what the user typed into "Go to". It takes every form in which the page prints an offset
// or a time, and gives the form that the broker reads: digits, or a time in RFC 3339.

const GROUPED_DIGITS = /^\d{1,3}([,_\s]\d{3})+$/;
const LOCAL_TIME = /^(?:(\d{4}-\d\d-\d\d)(?:[T\s]+|$))?(\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?$/i;

const dayOf = time => new Date(time).toLocaleDateString('sv');

// A time with no zone is in the browser's zone. With no date, it is the latest such time of day.
function localTime(day, time, now) {
  const on = date => new Date(`${date}T${time ?? '00:00'}`);
  if (day) return dayOf(on(day)) === day ? on(day) : null; // Date would take February 30
  const found = on(dayOf(now));
  if (found > now) found.setDate(found.getDate() - 1);
  return Number.isNaN(found.getTime()) ? null : found;
}

// Anything else is passed on, and the broker says what is wrong with it.
export function parsePlace(typed, now) {
  const text = typed.trim();
  if (GROUPED_DIGITS.test(text)) return text.replace(/\D/g, '');
  const [local, day, time] = LOCAL_TIME.exec(text) ?? [];
  return (local && localTime(day, time, now)?.toISOString()) || text;
}
