// Numbers, times and states as text.

/** The colour of each state, and the order in which a bar shows them. */
const TONES = {
  reused: "reused", input: "reused", restored: "restored", "up to date": "good", done: "good",
  failed: "bad", missing: "bad", broken: "bad",
  running: "busy", queued: "queued", stale: "doubtful", waiting: "idle", "not run": "idle",
  current: "good", "out of date": "doubtful",
  succeeded: "good", "had nothing to do": "reused", planning: "busy", paused: "doubtful",
  "could not start": "bad", "was killed": "bad", "was stopped": "doubtful",
};
const STATE_ORDER = Object.keys(TONES);
const toneOf = (state) => TONES[state] ?? "idle";
const isLive = (run) => ["planning", "running", "paused"].includes(run.outcome);

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const familyOf = (key) => key.split("(")[0];
const outcomeName = (outcome) => outcome.replace(/^(was|had) /, "");

function span(seconds) {
  if (seconds < 1) return `${Math.max(0, Math.round(1000 * seconds))} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  const minutes = Math.floor(whole / 60);
  if (minutes < 60) return `${minutes} min ${whole % 60} s`.replace(" 0 s", "");
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`.replace(" 0 min", "");
}

function roughSpan(seconds) {
  if (seconds < 90) return `${Math.max(1, Math.round(seconds))} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

function size(bytes) {
  if (bytes >= 2 ** 30) return `${(bytes / 2 ** 30).toFixed(1)} GB`;
  if (bytes >= 2 ** 20) return `${Math.round(bytes / 2 ** 20)} MB`;
  return `${Math.round(bytes / 2 ** 10)} kB`;
}

/** Every time is in the reader's zone, and names it. */
const TIME_FORMAT = new Intl.DateTimeFormat("en-GB", {
  day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit", timeZoneName: "short",
});
const when = (seconds) => TIME_FORMAT.format(1000 * seconds);

function shortStamp(stamp) {
  if (stamp?.startsWith("stat:")) return "known by size and time";
  return /^[0-9a-f]{32}$/.test(stamp) ? stamp.slice(0, 12) : (stamp ?? "");
}

function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}
