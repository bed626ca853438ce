// Only one page of the gallery is ever in the document, so a large run stays quick.
const PAGE = 60;
const $ = id => document.getElementById(id);
const files = JSON.parse($("files").textContent);
let chosen = [], start = 0;

// Children that are strings become text, never markup.
function make(tag, attributes, ...children) {
  const drawn = ["svg", "image", "rect"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const count = number => number.toLocaleString("en");
const swatch = label => make("span", {class: "swatch", style: `background: ${colours[label]}`});
const address = path => "./" + path.split("/").map(part => encodeURIComponent(part.toWellFormed?.() ?? part)).join("/");

function card({file, boxes}) {
  const name = [file.file, file.time, file.frame == null ? null : `frame ${file.frame}`].filter(Boolean).join(" · ");
  const caption = make("figcaption", {});
  if (file.failure) {
    caption.append(name);
    return make("figure", {}, make("div", {class: "failed"}, `Could not be read: ${file.failure}`), caption);
  }
  const [width, height] = file.size, best = new Map();
  const picture = make("svg", {viewBox: `0 0 ${width} ${height}`}, make("image", {href: file.picture, width, height}));
  for (const [label, score, frame, x, y, w, h] of boxes) {
    best.set(label, Math.max(score, best.get(label) ?? 0));
    if (frame !== file.frame) continue;
    picture.append(make("rect", {x: x * width, y: y * height, width: w * width, height: h * height, stroke: colours[label]}));
  }
  for (const [label, score] of best) caption.append(make("span", {class: "found"}, swatch(label), `${labels[label]} ${score.toFixed(2)}`));
  caption.append(best.size ? "" : "empty", make("div", {class: "quiet"}, name));
  return make("figure", {}, make("a", {href: address(`${photos}/${file.file}`), title: "Open the original"}, picture), caption);
}

function turn(to) {
  start = to;
  $("gallery").replaceChildren(...chosen.slice(start, start + PAGE).map(card));
  $("place").value = `${count(Math.min(start + 1, chosen.length))} to ${count(Math.min(start + PAGE, chosen.length))} of ${count(chosen.length)}`;
  $("back").disabled = start === 0;
  $("next").disabled = start + PAGE >= chosen.length;
}

function choose() {
  const level = $("score").valueAsNumber, show = $("show").value, order = $("order").value;
  const totals = {detected: 0, empty: 0, failed: 0}, tally = labels.map(() => ({files: 0, boxes: 0}));
  chosen = [];
  for (const file of files) {
    const boxes = file.boxes.filter(([, score]) => score >= level);
    const status = file.failure ? "failed" : boxes.length ? "detected" : "empty";
    totals[status]++;
    for (const [label] of boxes) tally[label].boxes++;
    for (const label of new Set(boxes.map(([label]) => label))) tally[label].files++;
    const wanted = show === status ? boxes : boxes.filter(([label]) => String(label) === show);
    if (show === status || wanted.length) {
      chosen.push({file, boxes, score: wanted.reduce((best, [, score]) => Math.max(best, score), 0)});
    }
  }
  if (order !== "name") chosen.sort((a, b) => (order === "doubt" ? 1 : -1) * (a.score - b.score));

  const titles = {detected: "files with a detection", empty: "empty", failed: "could not be read"};
  $("totals").replaceChildren(...Object.entries(titles).map(([key, title]) => make("div", {}, make("b", {}, count(totals[key])), title)));
  $("counts").tBodies[0].replaceChildren(...tally.map((x, label) =>
    make("tr", {}, make("th", {}, swatch(label), labels[label]), make("td", {}, count(x.files)), make("td", {}, count(x.boxes)))));
  $("level").value = level.toFixed(2);
  turn(0);
}

const choices = [["detected", "every detection"], ...labels.entries(), ["empty", "empty files"], ["failed", "unreadable files"]];
$("show").append(...choices.map(([value, name]) => make("option", {value}, name)));
document.forms[0].oninput = choose;
for (const [id, step] of [["back", -PAGE], ["next", PAGE]]) {
  $(id).onclick = () => {
    turn(start + step);
    document.querySelector("h2").scrollIntoView();
  };
}
choose();
