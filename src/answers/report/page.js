/**
 * @typedef {{claim: string, bytes: number, kind: string, unused?: string}} Holder
 * @typedef {{node: string, zone: ?string, pool: string, source: string, classes: string[], claims: Holder[],
 *   closed?: string, sizeBytes: number, reportedFreeBytes: number, committedBytes: number, offeredBytes: number,
 *   availableBytes: number}} Pool
 * @typedef {{class: string, zone: ?string, pools: number, sizeBytes: number, availableBytes: number}} Total
 * @typedef {{namespace: string, volumes: number, bytes: number, unusedBytes: number}} Namespace
 * @typedef {{id: string, severity: string, subject: string, problem: string, fix: string, command: string,
 *   consequences: {subject: string, problem: string}[]}} Finding
 * @typedef {{value: string, verdict: string, doubts?: string[], stuck: {pods: string[]}[], lastCopies: {claim: string}[],
 *   degraded: {workload: string}[]}} Loss
 * @typedef {{taken: string, findings: Finding[], unchecked: string[], pools: Pool[], totals: Total[],
 *   namespaces: Namespace[], largest: {class: string, size: string}[],
 *   unsizedClasses: {class: string, reason: string}[], nodes: Loss[], zones: Loss[]}} Overview
 * @typedef {Node | string} Child
 * @typedef {(texts: (?string)[]) => boolean} Matcher
 */

/**
 * A table is sorted by a column's `key`. A column with a number for its key has the largest first.
 * @template T
 * @typedef {{title: string, className?: string, key?: (row: T) => string | number, cell: (row: T) => Child}} Column
 */

/** How many items a table and a list begin with, and how many each "Show more" adds. */
const FIRST_ROWS = 20;
const FIRST_ITEMS = 6;
const MORE_ROWS = 200;
const NEARLY_FULL = 0.9;
const UNITS = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/** @type {Record<string, string>} */
const WORDS = {
  critical: "Critical",
  warning: "Warning",
  no: "Not survived",
  depends: "Depends on the order",
  unknown: "Unknown",
  offered: "being scheduled",
  pinned: "being made",
  "podless-pin": "not made, as it has no pod",
  "impossible-pin": "too large to be made",
  "impossible-growth": "growth that cannot fit",
};

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {Overview} */
const overview = JSON.parse(find("#data").textContent ?? "");

/**
 * Strings become text nodes, so no name is ever read as markup.
 * @param {string} tag
 * @param {string} className
 * @param {...Child} children
 */
function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/**
 * Turns the parts of a sentence that stand in backticks into code.
 * @param {string} text
 */
const prose = (text) => text.split("`").map((part, position) => (position % 2 === 1 ? make("code", "", part) : part));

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
 * @param {string[]} names
 * @param {number} most
 */
function firstFew(names, most) {
  const shown = names.slice(0, most).join(", ");
  return names.length > most ? `${shown} and ${names.length - most} more` : shown;
}

/**
 * The share that is not available, from 0 to 1.
 * @param {{availableBytes: number, sizeBytes: number}} space
 */
const usage = ({ availableBytes, sizeBytes }) => 1 - Math.min(1, availableBytes / Math.max(1, sizeBytes));

/** @param {number} share */
const percent = (share) => `${Math.floor(share * 100 + 1e-9)}%`;

/**
 * Draws the first items into `list`, and returns the button that draws more.
 * @template T
 * @param {HTMLElement} list
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} draw
 */
function paged(list, items, draw) {
  const more = make("button", "more");
  let shown = 0;
  /** @param {number} count */
  const extend = (count) => {
    const added = items.slice(shown, shown + count).map(draw);
    for (const element of added) list.append(element);
    shown += added.length;
    more.textContent = `Show more (${(items.length - shown).toLocaleString("en")} left)`;
    more.hidden = shown === items.length;
    return added;
  };
  more.addEventListener("click", () => {
    // The keyboard goes on from the first new item, as the button may be gone.
    const [first] = extend(MORE_ROWS);
    first.tabIndex = -1;
    first.focus();
  });
  more.addEventListener("show-all", () => extend(items.length));
  extend(list.tagName === "TABLE" ? FIRST_ROWS : FIRST_ITEMS);
  return more;
}

/**
 * @template T
 * @param {string} tag
 * @param {T[]} items
 * @param {(item: T) => HTMLElement} draw
 */
function pagedList(tag, items, draw) {
  const list = make(tag, "");
  return make("div", "", list, paged(list, items, draw));
}

/**
 * Each item is a tbody, to which `finish` may add rows. The table starts sorted by the column with the title `sortedBy`.
 * @template T
 * @param {T[]} items
 * @param {Column<T>[]} columns
 * @param {string} sortedBy
 * @param {(body: HTMLElement, item: T) => void} [finish]
 */
function sortableTable(items, columns, sortedBy, finish) {
  const head = make("tr", "");
  const table = make("table", "", make("thead", "", head));
  const whole = make("div", "", table);
  /** @param {T} item */
  const drawItem = (item) => {
    const cells = columns.map((column) => make("td", column.className ?? "", column.cell(item)));
    const body = make("tbody", "", make("tr", "", ...cells));
    finish?.(body, item);
    return body;
  };
  for (const { title, className, key } of columns) {
    const header = make("th", className ?? "", key ? make("button", "", title) : title);
    head.append(header);
    if (!key) continue;
    const sort = () => {
      const isNumeric = items.length > 0 && typeof key(items[0]) === "number";
      const isDescending = header.ariaSort ? header.ariaSort === "ascending" : isNumeric;
      const { compare } = new Intl.Collator("en", { numeric: true });
      /** @type {(a: T, b: T) => number} */
      const ascending = (a, b) => (isNumeric ? Number(key(a)) - Number(key(b)) : compare(`${key(a)}`, `${key(b)}`));
      const sorted = items.toSorted((a, b) => (isDescending ? ascending(b, a) : ascending(a, b)));
      for (const other of head.children) other.ariaSort = null;
      header.ariaSort = isDescending ? "descending" : "ascending";
      for (const old of whole.querySelectorAll("tbody, :scope > .more")) old.remove();
      whole.append(paged(table, sorted, drawItem));
    };
    header.addEventListener("click", sort);
    if (title === sortedBy) sort();
  }
  return whole;
}

/**
 * @template T
 * @param {string} title
 * @param {(row: T) => number} key
 * @param {string} [className]
 * @returns {Column<T>}
 */
const sizeColumn = (title, key, className = "") => ({ title, key, className: `number ${className}`, cell: (row) => size(key(row)) });

/** @type {Column<{availableBytes: number, sizeBytes: number}>} */
const USAGE_COLUMN = { title: "Full", className: "number share", key: usage, cell: (row) => percent(usage(row)) };

/**
 * @param {HTMLElement} body
 * @param {{availableBytes: number, sizeBytes: number}} space
 */
const markIfNearlyFull = (body, space) => body.classList.toggle("nearly-full", usage(space) >= NEARLY_FULL);

/** @param {Finding} finding */
const drawFinding = ({ id, severity, subject, problem, consequences, fix, command }) =>
  make(
    "article",
    "card",
    make("p", "", make("b", severity, WORDS[severity]), " ", make("b", "", subject), " ", make("span", "quiet", id)),
    make("p", "problem", ...prose(problem)),
    pagedList("ul", consequences, (it) => make("li", "", `${it.subject}: `, ...prose(it.problem))),
    make("p", "quiet", ...prose(fix)),
    make("p", "", make("code", "command", command)),
  );

/**
 * @param {Matcher} matches
 * @param {boolean} isSearching
 */
function drawFindings(matches, isSearching) {
  const texts = (/** @type {Finding} */ it) => [it.id, ...[it, ...it.consequences].flatMap((it) => [it.subject, it.problem])];
  const findings = overview.findings.filter((it) => matches(texts(it)));
  const none = isSearching ? make("p", "quiet", "None matches.") : make("p", "yes", "No problems found.");
  const unchecked = overview.unchecked.map((text) => make("p", "quiet", "Not checked: ", ...prose(text)));
  return [findings.length > 0 ? pagedList("div", findings, drawFinding) : none, ...unchecked];
}

/** @param {Pool} pool */
function segments({ claims, sizeBytes, reportedFreeBytes, committedBytes, offeredBytes, availableBytes }) {
  const volumes = claims.filter(({ kind }) => kind === "volume" || kind === "released");
  const all = sum(volumes, (it) => it.bytes);
  const unused = sum(volumes, (it) => (it.unused ? it.bytes : 0));
  const reserved = Math.max(0, committedBytes - all) + offeredBytes;
  // What the driver does not call free is in use, whether or not Berth knows the volume.
  const free = Math.max(availableBytes, Math.min(sizeBytes - all - reserved, reportedFreeBytes));
  return { used: Math.max(all - unused, sizeBytes - reserved - unused - free), reserved, unused, free };
}

/** @param {Pool} pool */
const segmentsInWords = (pool) => Object.entries(segments(pool)).map(([part, bytes]) => `${size(bytes)} ${part}`).join(", ");

/** @param {Pool} pool */
function drawBar(pool) {
  const pieces = Object.entries(segments(pool)).map(([part, bytes]) => {
    const piece = make("span", part);
    piece.style.flex = `${bytes / Math.max(1, pool.sizeBytes)} 0 0`;
    return piece;
  });
  const words = segmentsInWords(pool);
  return Object.assign(make("span", "bar", ...pieces), { role: "img", ariaLabel: words, title: words });
}

/** @param {Holder} holder */
const drawClaim = ({ claim, bytes, kind, unused }) =>
  make("div", "claim", make("span", "", claim), make("span", "number", size(bytes)), make("span", "quiet", unused ?? WORDS[kind] ?? kind));

/** @type {Column<Pool>[]} */
const POOL_COLUMNS = [
  { title: "Node", key: (pool) => pool.node, cell: (pool) => make("button", "name", pool.node) },
  { title: "Pool", key: (pool) => pool.pool, cell: (pool) => pool.pool },
  { title: "Zone", className: "wide", key: (pool) => pool.zone ?? "", cell: (pool) => pool.zone ?? "" },
  { title: "Space", className: "wide", cell: drawBar },
  USAGE_COLUMN,
  sizeColumn("Available", (pool) => pool.availableBytes),
  sizeColumn("Size", (pool) => pool.sizeBytes, "wide"),
];

/** @param {...Child} children */
const detailsRow = (...children) =>
  make("tr", "details", Object.assign(make("td", "", ...children), { colSpan: POOL_COLUMNS.length }));

/**
 * Adds the rows beneath a pool's own. The claims that a search has `found` are shown until the pool is opened.
 * @param {HTMLElement} body
 * @param {Pool} pool
 * @param {Holder[]} found
 */
function finishPool(body, pool, found) {
  markIfNearlyFull(body, pool);
  if (pool.closed) {
    body.classList.add("closed");
    body.append(detailsRow(make("span", "warning", `Takes no new volume: ${pool.closed}.`)));
  }
  const claims = detailsRow();
  const button = /** @type {HTMLElement} */ (body.querySelector(".name"));
  /** @param {boolean} isOpen */
  const show = (isOpen) => {
    const about = `${segmentsInWords(pool)}. Read from ${pool.source}, for ${pool.classes.join(", ") || "no class"}.`;
    const list = pagedList("div", isOpen ? pool.claims : found, drawClaim);
    claims.children[0].replaceChildren(...(isOpen ? [make("p", "quiet", about), list] : [list]));
    claims.hidden = !isOpen && found.length === 0;
    button.ariaExpanded = `${isOpen}`;
  };
  button.addEventListener("click", () => show(button.ariaExpanded === "false"));
  show(false);
  body.append(claims);
}

/** @param {Matcher} matches */
function drawPools(matches) {
  /** @type {Map<Pool, Holder[]>} */
  const found = new Map();
  for (const pool of overview.pools) {
    const own = [pool.node, pool.zone, pool.pool, ...pool.classes];
    const claims = matches(own) ? [] : pool.claims.filter(({ claim }) => matches([...own, claim]));
    if (matches(own) || claims.length > 0) found.set(pool, claims);
  }
  const table = sortableTable([...found.keys()], POOL_COLUMNS, "Full", (body, pool) => finishPool(body, pool, found.get(pool) ?? []));
  return { count: found.size, table };
}

/** @param {Matcher} matches */
function drawClasses(matches) {
  /** @type {Column<Total>[]} */
  const columns = [
    { title: "Class", key: (row) => row.class, cell: (row) => row.class },
    { title: "Zone", key: (row) => row.zone ?? "", cell: (row) => (row.zone === "" ? "none" : (row.zone ?? "all")) },
    { title: "Pools", className: "number wide", key: (row) => row.pools, cell: (row) => `${row.pools}` },
    USAGE_COLUMN,
    sizeColumn("Available", (row) => row.availableBytes),
    sizeColumn("Size", (row) => row.sizeBytes, "wide"),
  ];
  const largest = overview.largest.filter((it) => matches([it.class]));
  const unsized = overview.unsizedClasses.filter((it) => matches([it.class]));
  return [
    ...largest.map((it) => make("p", "largest", "The largest claim that fits in ", make("b", "", it.class), " is ", make("code", "", it.size), ".")),
    ...unsized.map((it) => make("p", "unsized", "The largest claim in ", make("b", "", it.class), " is unknown. ", ...prose(it.reason))),
    sortableTable(overview.totals.filter((it) => matches([it.class, it.zone])), columns, "Class", markIfNearlyFull),
  ];
}

/** @param {Matcher} matches */
function drawNamespaces(matches) {
  /** @type {Column<Namespace>[]} */
  const columns = [
    { title: "Namespace", key: (row) => row.namespace, cell: (row) => row.namespace || "PVs without a claim" },
    { title: "Volumes", className: "number", key: (row) => row.volumes, cell: (row) => `${row.volumes}` },
    sizeColumn("Size", (row) => row.bytes),
    sizeColumn("Unused", (row) => row.unusedBytes),
  ];
  return sortableTable(overview.namespaces.filter((it) => matches([it.namespace])), columns, "Size");
}

/** @param {Loss} loss */
function drawLoss({ value, verdict, doubts = [], stuck, lastCopies, degraded }) {
  const pods = stuck.flatMap((group) => group.pods);
  const effects = [];
  if (lastCopies.length > 0) effects.push(`The last copy of ${firstFew(lastCopies.map(({ claim }) => claim), 5)} would be lost.`);
  if (pods.length > 0) effects.push(`${firstFew(pods, 5)} ${verdict === "no" ? "would" : "could"} find no node.`);
  if (degraded.length > 0) effects.push(`${firstFew(degraded.map(({ workload }) => workload), 5)} would keep a majority, but be degraded.`);
  const why = [...effects, ...doubts].join(" ") || "`berth plan --lose` says why.";
  return make("div", "card", make("p", "", make("b", verdict, WORDS[verdict]), " ", make("b", "value", value), " ", ...prose(why)));
}

/**
 * @param {string} noun
 * @param {Loss[]} losses
 */
function survival(noun, losses) {
  const survived = losses.filter(({ verdict }) => verdict === "yes").length;
  const unknown = losses.filter(({ verdict }) => verdict === "unknown").length;
  if (unknown === losses.length) {
    return { className: "unknown", text: `Unknown for the loss of ${counted(losses.length, noun)}` };
  }
  const text = `Survives the loss of ${survived.toLocaleString("en")} of ${counted(losses.length, noun)}`;
  return { className: survived === losses.length ? "yes" : "no", text: unknown > 0 ? `${text}; unknown for ${unknown}` : text };
}

/** @type {[string, Loss[]][]} */
const DOMAINS = [["zone", overview.zones], ["node", overview.nodes]];

/** @param {Matcher} matches */
function drawLosses(matches) {
  return DOMAINS.flatMap(([noun, all]) => {
    const losses = all.filter(({ value }) => matches([value]));
    if (losses.length === 0) return [];
    const { className, text } = survival(noun, losses);
    const survived = losses.filter(({ verdict }) => verdict === "yes").map(({ value }) => value);
    const others = losses.filter(({ verdict }) => verdict !== "yes");
    const names = survived.length > 0 ? [make("p", "survived", `Survived: ${firstFew(survived, 12)}.`)] : [];
    return [make("h3", className, text), ...names, pagedList("div", others, drawLoss)];
  });
}

function drawSummary() {
  /** @type {(section: string, className: string, headline: string, more: string) => HTMLElement} */
  const tile = (section, className, headline, more) =>
    Object.assign(make("a", "card", make("b", className, headline), make("span", "quiet", more)), { href: `#${section}` });
  const { findings, unchecked, pools, namespaces } = overview;
  const critical = findings.filter(({ severity }) => severity === "critical").length;
  const ofFindings = `${critical} critical${unchecked.length > 0 ? `, ${counted(unchecked.length, "thing")} not checked` : ""}`;
  const nearlyFull = pools.filter((pool) => usage(pool) >= NEARLY_FULL).length;
  const closed = pools.filter((pool) => pool.closed).length;
  const ofPools = `at ${percent(NEARLY_FULL)} or more${closed > 0 ? `; ${closed} closed` : ""}`;
  const space = { availableBytes: sum(pools, (it) => it.availableBytes), sizeBytes: sum(pools, (it) => it.sizeBytes) };
  const [first, second] = DOMAINS.filter(([, losses]) => losses.length > 0).map(([noun, losses]) => survival(noun, losses));
  const tiles = [
    tile("findings", findings[0]?.severity ?? "yes", counted(findings.length, "finding"), ofFindings),
    tile("pools", nearlyFull > 0 ? "critical" : "", `${nearlyFull} of ${counted(pools.length, "pool")} nearly full`, ofPools),
    tile("classes", "", `${size(space.availableBytes)} available`, `of ${size(space.sizeBytes)}, by class and zone`),
    tile("namespaces", "", `${size(sum(namespaces, (it) => it.unusedBytes))} unused`, `of ${size(sum(namespaces, (it) => it.bytes))} in volumes`),
  ];
  if (first) tiles.push(tile("losses", first.className, first.text, second?.text ?? ""));
  return tiles;
}

/** @param {string} query */
function draw(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  /** @type {Matcher} */
  const matches = (texts) => words.every((word) => texts.some((text) => text?.toLowerCase().includes(word)));
  const pools = drawPools(matches);
  find("#matches").textContent = words.length > 0 ? `${pools.count} of ${counted(overview.pools.length, "pool")} match.` : "";
  find("#findings > div").replaceChildren(...drawFindings(matches, words.length > 0));
  find("#pools > div").replaceChildren(pools.table);
  find("#classes > div").replaceChildren(...drawClasses(matches));
  find("#namespaces > div").replaceChildren(drawNamespaces(matches));
  find("#losses > div").replaceChildren(...drawLosses(matches));
}

// A new item may bring a list of its own, so this goes on until none has more.
window.addEventListener("beforeprint", () => {
  const withMore = () => document.querySelectorAll(".more:not([hidden])");
  while (withMore().length > 0) {
    for (const more of withMore()) more.dispatchEvent(new Event("show-all"));
  }
});

find("#taken").textContent = `${counted(overview.nodes.length, "node")}, as Berth saw them at ${overview.taken}`;
find("#summary").append(...drawSummary());
const search = /** @type {HTMLInputElement} */ (find("#search"));
search.addEventListener("input", () => draw(search.value));
draw("");
