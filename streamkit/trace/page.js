"use strict";

// Only what is near the current moment is drawn, so a step costs the same in any trace.
const NEAR_COLUMNS = 48;
const NEAR_PIECES = 400;
const LONGEST_CHIP = 32;
const MOST_CHIPS = 6;
const PLAY_MILLISECONDS = 280;
const COLOURS = { reasoning: "reasoning", text: "text", arguments: "call", "call header": "call" };
const BLANKS = { " ": "·", "\n": "↵", "\t": "⇥" };

const byId = (id) => document.getElementById(id);
const trace = JSON.parse(byId("data").textContent);
const pieces = trace.pieces.map(([kind, label, detail, isText]) => ({ kind, label, detail, isText }));
const moments = trace.moments.map(([input, ...stages]) => ({
  input: pieces[input],
  stages: stages.map(([emitted, held, newlyHeld, decisions]) => ({
    emitted: emitted.map((number) => pieces[number]),
    held,
    newlyHeld,
    decisions: decisions.map(([text, became, released]) => ({ text, became, released })),
  })),
}));
const decisive = moments.flatMap((moment, at) =>
  moment.stages.some((stage) => stage.decisions.length) ? [at] : []);
const result = gatherResult();
let now = 0;
let player = null;

// Children that are strings become text nodes, so nothing in a trace is ever read as HTML.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function shortened(text) {
  const characters = Array.from(text.slice(0, 2 * LONGEST_CHIP + 2));
  return characters.length > LONGEST_CHIP ? characters.slice(0, LONGEST_CHIP).join("") + "…" : text;
}

function escaped(character) {
  return `\\u{${character.codePointAt(0).toString(16)}}`;
}

function quoted(text) {
  return `'${JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"').replace(/\p{Cf}/gu, escaped)}'`;
}

// Whitespace and invisible characters are often the whole story, so they get a face.
function spelled(text) {
  return shortened(text).split(/([ \p{Cc}\p{Cf}])/u).map((part, at) =>
    at % 2 ? make("span", "blank", BLANKS[part] ?? escaped(part)) : part);
}

function chip(piece) {
  const element = piece.isText
    ? make("span", `chip said ${piece.kind}`, ...spelled(piece.label))
    : make("span", `chip named ${piece.kind}`, shortened(piece.label));
  element.title = piece.detail;
  return element;
}

function emittedRow(emitted) {
  const more = emitted.length - MOST_CHIPS;
  const rest = more > 0 ? [make("span", "chip named mark", `+${more}`)] : [];
  return make("div", "row", ...emitted.slice(0, MOST_CHIPS).map(chip), ...rest);
}

function holdingRow(stage, before) {
  const parts = stage.decisions.slice(0, MOST_CHIPS).map(({ became, released }) =>
    make("span", `verdict ${COLOURS[became] ?? "mark"}`, `${released ? "released as" : "→"} ${became}`));
  if (stage.held) {
    const opens = parts.length || !before?.held;
    parts.push(make("span", `bar held ${opens ? "opens" : ""}`, ...spelled(stage.newlyHeld)));
  }
  return parts.length ? [make("div", "row holding", ...parts)] : [];
}

function timing(at) {
  return at === now ? "now" : at > now ? "later" : "";
}

const holds = trace.stages.map((_, place) =>
  moments.some(({ stages }) => stages[place].held || stages[place].decisions.length));

function column(at) {
  const { input, stages } = moments[at];
  const cells = stages.map((stage, place) => {
    const holding = holdingRow(stage, moments[at - 1]?.stages[place]);
    const spacer = holds[place] && !holding.length ? [make("div", "row")] : [];
    return make("div", "cell", emittedRow(stage.emitted), ...holding, ...spacer);
  });
  const head = make("div", "cell", make("div", "number", `${at + 1}`), emittedRow([input]));
  const element = make("div", `column ${timing(at)}`, head, ...cells);
  element.onclick = () => go(at);
  return element;
}

function drawLanes() {
  const first = Math.max(now - NEAR_COLUMNS, 0);
  const count = Math.min(now + NEAR_COLUMNS, moments.length) - first;
  const lanes = byId("lanes");
  lanes.replaceChildren(...Array.from({ length: count }, (_, offset) => column(first + offset)));
  const { offsetLeft, offsetWidth } = lanes.children[now - first];
  const wanted = Math.min(offsetLeft, offsetLeft + offsetWidth - 0.82 * lanes.clientWidth);
  // Start at a column's edge, so that no token on the left is cut in half.
  lanes.scrollLeft = [...lanes.children].find((one) => one.offsetLeft >= wanted).offsetLeft;
}

function entry(name, lines) {
  const body = make("div", "");
  for (const [kind, text] of lines) body.append(make("p", kind, text));
  return make("div", "entry", make("b", "", name), body);
}

function drawDetails() {
  const { input, stages } = moments[now];
  const entries = stages.map((stage, place) => {
    const lines = [
      ...stage.decisions.map(({ text, became, released }) =>
        ["held", `${quoted(text)} ${released ? "is released as" : "becomes"} ${became}`]),
      ...stage.emitted.map((piece) => [piece.kind, piece.detail]),
      ...(stage.held ? [["held", `holds ${quoted(stage.held)}`]] : []),
    ];
    return entry(trace.stages[place].name, lines.length ? lines : [["mark", "nothing"]]);
  });
  const problems = trace.problems.filter(([at]) => at === now).map(([, text]) => ["diagnostic", text]);
  byId("details-title").textContent = `What each stage did with input ${now + 1}`;
  byId("details").replaceChildren(
    ...(problems.length ? [entry("problem", problems)] : []),
    entry("input", [[input.kind, input.detail]]),
    ...entries);
}

// The result stage's output, as pieces that each know their moment and their block.
function gatherResult() {
  const gathered = [];
  let block = null;
  moments.forEach(({ stages }, at) => {
    for (const { kind, label, detail, isText } of stages[trace.resultStage].emitted) {
      if (kind === "wire") {
        block ??= { kind, heading: "frames" };
        gathered.push({ at, block, text: `${detail}\n\n` });
      } else if (isText) {
        if (kind === "control") continue;
        if (block?.kind !== kind) block = { kind, heading: kind };
        gathered.push({ at, block, text: label });
      } else if (label.startsWith("call ")) {
        block = { kind, heading: label };
        gathered.push({ at, block, text: "" });
      } else if (label === "cut" && block) {
        block.heading += " (cut)";
      } else if (label === "end") {
        block = null;
      }
    }
  });
  return gathered;
}

function drawResult() {
  const latest = Math.max(result.findLastIndex(({ at }) => at <= now), 0);
  const first = Math.max(latest - NEAR_PIECES, 0);
  const panel = byId("result");
  panel.replaceChildren(first ? "…" : "");
  let body = null;
  result.slice(first, latest + NEAR_PIECES).forEach(({ at, block, text }, offset, near) => {
    if (block !== near[offset - 1]?.block) {
      body = make("p", "");
      panel.append(make("div", `block ${block.kind}`, make("h3", at > now ? "later" : "", block.heading), body));
    }
    const span = make("span", timing(at), text);
    span.onclick = () => go(at);
    body.append(span);
  });
  if (latest + NEAR_PIECES < result.length) panel.append("…");
  const span = panel.querySelectorAll("span")[latest - first];
  panel.scrollTop = span ? span.offsetTop - 0.7 * panel.clientHeight : 0;
}

function colourOf(kind) {
  const probe = document.body.appendChild(make("span", `swatch ${kind}`));
  const colour = getComputedStyle(probe).backgroundColor;
  probe.remove();
  return colour;
}

// The slider's track: what came out at each moment, and under it where text was held.
function drawOverview() {
  const canvas = byId("overview");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const kinds = ["reasoning", "text", "call", "held", "diagnostic", "mark"];
  const colours = Object.fromEntries(kinds.map((kind) => [kind, colourOf(kind)]));
  const pitch = canvas.width / Math.max(moments.length - 1, 1);
  const gap = pitch > 6 * devicePixelRatio ? devicePixelRatio : 0;
  const paint = (at, kind, top, height) => {
    const left = Math.round((at - 0.5) * pitch);
    const width = Math.max(Math.round((at + 0.5) * pitch) - left - gap, 1);
    pen.globalAlpha = kind === "mark" ? 0.25 : 0.85;
    pen.fillStyle = colours[kind];
    pen.clearRect(left, top * devicePixelRatio, width, height * devicePixelRatio);
    pen.fillRect(left, top * devicePixelRatio, width, height * devicePixelRatio);
  };
  moments.forEach(({ stages }, at) => {
    const shown = stages[trace.resultStage].emitted.findLast(({ kind, isText }) =>
      kind === "call" || (isText && kind in colours));
    paint(at, shown?.kind ?? "mark", 7, 11);
    if (stages.some((stage) => stage.held)) paint(at, "held", 20, 4);
  });
  for (const [at] of trace.problems) paint(at, "diagnostic", 1, 4);
}

function go(at) {
  now = Math.min(Math.max(at, 0), moments.length - 1);
  byId("slider").value = now;
  const total = `${moments.length}`;
  byId("position").value = `${`${now + 1}`.padStart(total.length)} / ${total}`;
  drawLanes();
  drawDetails();
  drawResult();
}

function goToNext(places) {
  go(places.find((at) => at > now) ?? places[0] ?? now);
}

function togglePlay() {
  if (player) {
    clearInterval(player);
    player = null;
  } else {
    if (now === moments.length - 1) go(0);
    player = setInterval(() => {
      go(now + 1);
      if (now === moments.length - 1) togglePlay();
    }, PLAY_MILLISECONDS);
  }
  byId("play").setAttribute("aria-pressed", Boolean(player));
}

function drawLabels() {
  const labels = trace.stages.map(({ name, time, share }) => {
    const bar = make("span", "share");
    bar.style.setProperty("--share", `${100 * share}%`);
    return make("div", "", make("b", "", name), make("small", "", time, bar));
  });
  byId("labels").append(make("div", "", make("b", "", "input")), ...labels);
}

function listen() {
  const keys = {
    ArrowLeft: () => go(now - 1),
    ArrowRight: () => go(now + 1),
    Home: () => go(0),
    End: () => go(moments.length),
    d: () => goToNext(decisive),
    D: () => goToNext(decisive),
    " ": togglePlay,
  };
  byId("back").onclick = keys.ArrowLeft;
  byId("next").onclick = keys.ArrowRight;
  byId("decision").onclick = keys.d;
  byId("play").onclick = togglePlay;
  byId("problem").onclick = () => goToNext(trace.problems.map(([at]) => at));
  byId("slider").oninput = (event) => go(Number(event.target.value));
  onkeydown = (event) => {
    const pressesButton = event.key === " " && event.target.tagName === "BUTTON";
    if (event.key in keys && !pressesButton && !(event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      keys[event.key]();
    }
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = drawOverview;
  new ResizeObserver(() => {
    drawOverview();
    go(now);
  }).observe(byId("lanes"));
}

// It opens on the first problem, or else on the decision about the longest held content.
function mostTelling() {
  const weight = (at) => moments[at].stages
    .flatMap((stage) => stage.decisions)
    .reduce((sum, { text, became }) => sum + (became === "markup" ? 0.5 : text.length), 0);
  const heaviest = decisive.reduce((best, at) => (weight(at) > weight(best) ? at : best), 0);
  return trace.problems[0]?.[0] ?? heaviest;
}

const problemCount = trace.problems.length;
document.title = byId("title").textContent = trace.title;
byId("result-title").textContent = `Output of ${trace.stages[trace.resultStage].name}`;
byId("problem").textContent = `${problemCount} problem${problemCount > 1 ? "s" : ""}`;
byId("problem").title = trace.problems[0]?.[1] ?? "";
byId("problem").hidden = !problemCount;
drawLabels();
if (moments.length) {
  byId("slider").max = moments.length - 1;
  listen();
  go(mostTelling());
} else {
  byId("details-title").textContent = "The traced pipeline has not taken any input yet.";
}
