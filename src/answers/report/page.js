/**
 * @typedef {{claim: string, bytes: number, kind: string, unused?: string}} Holder
 * @typedef {{node: string, zone: ?string, pool: string, source: string, classes: string[], claims: Holder[],
 *   sizeBytes: number, reportedFreeBytes: number, committedBytes: number, offeredBytes: number, availableBytes: number}} Pool
 * @typedef {{severity: string, code: string, subject: string, problem: string, fix: string}} Finding
 * @typedef {{value: string, verdict: string, stuck: {pods: string[]}[], lastCopies: {claim: string}[],
 *   degraded: {workload: string}[]}} Loss
 * @typedef {{taken: string, findings: Finding[], unchecked: string[], pools: Pool[],
 *   largest: {class: string, bytes: number}[], nodes: Loss[], zones: Loss[]}} Overview
 */

/** Rows of one list that are drawn before more are asked for. */
const PAGE = 100;
const UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/** @type {Record<string, string>} */
const VERDICTS = { no: "No", depends: "Depends on the order", unknown: "Not known" };

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Overview} */
const overview = JSON.parse(byId("data").textContent ?? "");

/**
 * Strings become text nodes, so no name is ever read as markup.
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/**
 * As the commands print it.
 * @param {number} bytes
 */
function size(bytes) {
  const power = Math.max(0, UNITS.findLastIndex((_, power) => bytes >= 1024 ** power));
  return `${Number((bytes / 1024 ** power).toFixed(2))}${UNITS[power]}`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} of
 */
const sum = (items, of) => items.reduce((all, item) => all + of(item), 0);

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => Node} draw
 */
function paged(items, draw) {
  const [list, more] = [make("div", ""), make("button", "")];
  const extend = () => {
    list.append(...items.slice(list.children.length, list.children.length + PAGE).map(draw));
    const left = items.length - list.children.length;
    more.textContent = `Show more (${left.toLocaleString("en")} left)`;
    more.hidden = left === 0;
  };
  more.addEventListener("click", extend);
  extend();
  return make("div", "", list, more);
}

/** @param {Finding} finding */
const drawFinding = ({ severity, code, subject, problem, fix }) =>
  make(
    "article",
    "card",
    make("p", "", make("b", severity, severity), " ", make("b", "", subject), " ", make("span", "quiet", code)),
    make("p", "", problem),
    make("p", "quiet", fix),
  );

/** @param {Pool} pool */
function segments({ claims, sizeBytes, reportedFreeBytes, committedBytes, offeredBytes, availableBytes }) {
  const volumes = claims.filter(({ kind }) => kind === "volume" || kind === "released");
  const [all, unused] = [volumes, volumes.filter((it) => it.unused)].map((some) => sum(some, (it) => it.bytes));
  const held = Math.max(0, committedBytes - all) + offeredBytes;
  // What the driver does not call free is in use, whether or not Berth knows the volume.
  const free = Math.max(availableBytes, Math.min(sizeBytes - all - held, reportedFreeBytes));
  return { used: Math.max(all - unused, sizeBytes - held - unused - free), held, unused, free };
}

/** @param {Holder} holder */
const drawClaim = ({ claim, bytes, kind, unused }) =>
  make("div", "claim", make("span", "", claim), make("span", "figures", size(bytes)), make("span", "quiet", unused ?? kind));

/** @param {Pool} pool */
function drawPool(pool) {
  const parts = Object.entries(segments(pool));
  const said = parts.map(([part, bytes]) => `${size(bytes)} ${part}`).join(", ");
  const pieces = parts.map(([part, bytes]) => {
    const piece = make("span", part);
    piece.style.flex = `${bytes / Math.max(1, pool.sizeBytes)} 0 0`;
    return piece;
  });
  const bar = Object.assign(make("span", "bar", ...pieces), { role: "img", ariaLabel: said, title: said });
  const name = make("span", "name", pool.node, " ", make("span", "quiet", pool.pool));
  const figures = make("span", "figures", `${size(pool.availableBytes)} of ${size(pool.sizeBytes)} available`);
  const details = make("details", "pool", make("summary", "", name, bar, figures));
  const fill = () => {
    const about = `${said}. Read from ${pool.source}, for ${pool.classes.join(", ") || "no class"}.`;
    details.append(make("div", "", make("p", "quiet", about), paged(pool.claims, drawClaim)));
  };
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

/** @param {Pool[]} pools */
const drawZones = (pools) =>
  [...Map.groupBy(pools, (pool) => pool.zone ?? "No zone")]
    .sort(([a], [b]) => a.localeCompare(b))
    .flatMap(([zone, pools]) => {
      const [available, all] = [sum(pools, (it) => it.availableBytes), sum(pools, (it) => it.sizeBytes)];
      const totals = `${counted(pools.length, "pool")}, ${size(available)} of ${size(all)} available`;
      return [make("h3", "", zone, " ", make("span", "quiet", totals)), paged(pools, drawPool)];
    });

/**
 * @param {string[]} names
 * @param {number} most
 */
const firstFew = (names, most) => names.slice(0, most).join(", ") + (names.length > most ? " and others" : "");

/** @param {Loss} loss */
function drawLoss({ value, verdict, stuck, lastCopies, degraded }) {
  const pods = stuck.flatMap((group) => group.pods);
  const effects = [];
  if (lastCopies.length > 0) effects.push(`The last copy of ${firstFew(lastCopies.map(({ claim }) => claim), 5)} would be lost.`);
  if (pods.length > 0) effects.push(`${firstFew(pods, 5)} would find no node.`);
  if (degraded.length > 0) effects.push(`${firstFew(degraded.map(({ workload }) => workload), 5)} would keep a majority, but be degraded.`);
  const why = effects.length > 0 ? effects.join(" ") : "Ask berth plan --lose for more.";
  return make("div", "card", make("p", "", make("b", verdict, VERDICTS[verdict]), " ", make("b", "", value), " ", why));
}

/**
 * @param {string} noun
 * @param {Loss[]} losses
 */
function drawLosses(noun, losses) {
  const safe = losses.filter(({ verdict }) => verdict === "yes").map(({ value }) => value);
  const heading = make("h3", "", `${safe.length.toLocaleString("en")} of ${counted(losses.length, noun)} could be lost`);
  const others = losses.filter(({ verdict }) => verdict !== "yes");
  return losses.length === 0 ? [] : [heading, make("p", "yes", firstFew(safe, 12)), paged(others, drawLoss)];
}

/** @param {Pool} pool */
const room = (pool) => pool.availableBytes / Math.max(1, pool.sizeBytes);
const fullestFirst = overview.pools.toSorted((a, b) => room(a) - room(b));

/** @param {string} query */
function draw(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  /** @param {(?string)[]} texts */
  const match = (texts) => words.every((word) => texts.some((text) => text?.toLowerCase().includes(word)));
  const findings = overview.findings.filter((it) => match([it.code, it.subject, it.problem]));
  const pools = fullestFirst.filter((it) => match([it.node, it.zone, it.pool, ...it.classes, ...it.claims.map(({ claim }) => claim)]));
  const [zones, nodes] = [overview.zones, overview.nodes].map((losses) => losses.filter(({ value }) => match([value])));
  const none = make("p", words.length > 0 ? "quiet" : "yes", words.length > 0 ? "None matches." : "No problems found.");
  const unchecked = overview.unchecked.map((text) => make("p", "quiet", `Not checked: ${text}`));
  byId("findings").replaceChildren(findings.length > 0 ? paged(findings, drawFinding) : none, ...unchecked);
  byId("matches").textContent = words.length > 0 ? `${pools.length} of ${counted(overview.pools.length, "pool")} match.` : "";
  byId("pools").replaceChildren(...drawZones(pools));
  byId("losses").replaceChildren(...drawLosses("zone", zones), ...drawLosses("node", nodes));
}

const tiles = overview.largest.map((it) => make("li", "card", make("p", "", make("b", "", size(it.bytes)), " ", it.class)));
byId("largest").append(tiles.length > 0 ? make("ul", "tiles", ...tiles) : make("p", "quiet", "No class has figures on every node."));
byId("summary").textContent = [
  counted(overview.nodes.length, "node"),
  counted(overview.pools.length, "pool"),
  counted(overview.findings.length, "finding"),
  `as Berth saw them at ${overview.taken}`,
].join(" · ");
const search = /** @type {HTMLInputElement} */ (byId("search"));
search.addEventListener("input", () => draw(search.value));
draw("");
