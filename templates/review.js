// Draws the review from the data in the page. Every name is set as text, never as markup.

const { tools, outcomes, rows, hasAudit } = JSON.parse(document.getElementById("data").textContent);
const [form, table, more] = ["filter", "matrix", "more"].map((id) => document.getElementById(id));
const PRINCIPALS_AT_ONCE = 100;
const UNFOLDED_UP_TO = 8;
const TOOLS_AT_ONCE = 5;

let matching = [];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className && { className });
  children.flat().forEach((child) => made.append(child));
  return made;
}

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const isUnused = (row, column) => hasAudit && (row.used[column]?.[1] ?? true);

function columnsOf(runs, isWanted) {
  const columns = [];
  for (const [start, length] of runs) {
    for (let column = start; column < start + length; column++) if (isWanted(column)) columns.push(column);
  }
  return columns;
}

function showTotals() {
  const principals = rows.filter((row) => row.type !== "group");
  const cells = { always: 0, conditional: 0, never: 0 };
  for (const [outcome, runs] of principals.flatMap((row) => row.groups)) {
    for (const [, length] of runs) cells[outcomes[outcome].access] += length;
  }
  const totals = {
    "Agents and users": principals.length,
    Groups: rows.length - principals.length,
    Tools: tools.filter(([, isTool]) => isTool).length,
    "Always allowed": cells.always,
    Conditional: cells.conditional,
    ...(hasAudit && {
      "Unused grants": principals.reduce((sum, row) => sum + row.unusedGrants.length, 0),
    }),
  };
  const tiles = Object.entries(totals).map(([name, count]) =>
    element("div", "", element("dt", "", name), element("dd", "", number(count))),
  );
  document.getElementById("totals").append(...tiles);
}

function filter() {
  const { principal, tool, basis, access } = form.elements;
  const contains = (text, field) => text.toLowerCase().includes(field.value.trim().toLowerCase());
  const levels = access.value.split(" ");
  const onlyUnused = levels.includes("unused");
  const wantedTools = tools.map(([name]) => contains(name, tool));
  const wantedOutcomes = outcomes.map(
    (one) => levels.includes(one.access) && contains([one.text, one.policies, one.grants].join(" "), basis),
  );
  const isNarrowed = tool.value || basis.value || access.selectedIndex > 0;
  matching = rows
    .filter((row) => contains(row.id, principal))
    .map((row) => {
      const isWanted = (column) => wantedTools[column] && (!onlyUnused || isUnused(row, column));
      const groups = row.groups
        .filter(([outcome]) => wantedOutcomes[outcome])
        .map(([outcome, runs]) => [outcomes[outcome], columnsOf(runs, isWanted)]);
      const showsGrants = !tool.value && (onlyUnused || access.selectedIndex === 0);
      const grants = row.unusedGrants.filter(([name]) => showsGrants && contains(name, basis));
      return {
        row,
        grants,
        groups: groups.filter(([, columns]) => columns.length),
      };
    })
    .filter(({ groups, grants }) => groups.length || grants.length || !isNarrowed);

  const cells = matching
    .flatMap(({ groups }) => groups)
    .reduce((sum, [, columns]) => sum + columns.length, 0);
  const words = [principal, tool, basis]
    .filter((field) => field.value)
    .map((field) => `${field.name} “${field.value}”`);
  const extent = [`access: ${access.selectedOptions[0].text.toLowerCase()}`, ...words].join("; ");
  const text = `${counted(cells, "cell")} of ${number(matching.length)} ${matching.length === 1 ? "principal or group" : "principals and groups"} (${extent}).`;
  document.getElementById("shown").textContent = text;
  document.getElementById("signed-for").textContent = `It covers ${text}`;
  draw(PRINCIPALS_AT_ONCE, TOOLS_AT_ONCE);
}

function draw(principals, toolsAtOnce, from = 0) {
  [...table.tBodies].slice(from).forEach((body) => body.remove());
  matching.slice(from, from + principals).forEach((match) => table.append(bodyOf(match, toolsAtOnce)));
  more.hidden = table.tBodies.length === matching.length;
}

function bodyOf(match, toolsAtOnce) {
  const { row, groups, grants } = match;
  const tally = (access) =>
    groups.reduce((sum, [one, columns]) => sum + (one.access === access ? columns.length : 0), 0);
  const counts = ["always", "conditional", "never"].map((access) => [access, tally(access)]);
  const badges = [...counts, ["unused", grants.length]]
    .filter(([, count]) => count)
    .map(([access, count]) =>
      badge(access, access === "unused" ? counted(count, "unused grant") : `${number(count)} ${access}`),
    );
  const remarks = [row.type === "group" ? "any member of this group" : row.type, row.disabled && "disabled"];
  const name = element(
    "span",
    "",
    element("bdi", "", row.id),
    element("small", "", remarks.filter(Boolean).join(" · ")),
  );
  const toggle = element("button", "fold", name, badges);
  const heading = Object.assign(element("th", "", toggle), {
    colSpan: 5,
    scope: "rowgroup",
  });
  const body = element("tbody", "", element("tr", "", heading));
  const unfold = (isOpen) => {
    toggle.ariaExpanded = String(isOpen);
    [...body.rows].slice(1).forEach((line) => line.remove());
    if (isOpen) linesOf(match, toolsAtOnce).forEach((line) => body.append(line));
  };
  toggle.addEventListener("click", () => unfold(toggle.ariaExpanded !== "true"));
  unfold(toolsAtOnce === Infinity || matching.length <= UNFOLDED_UP_TO);
  return body;
}

function linesOf({ row, groups, grants }, toolsAtOnce) {
  const cited = ([id, place]) =>
    element("div", "", id === place ? [] : `${id} `, element("small", "", place.replace("policies/", "")));
  const lines = groups.map(([{ access, text, policies, grants }, columns]) =>
    line(access, toolList(row, columns, toolsAtOnce, access), text ? element("code", "", text) : [], [
      policies.map(cited),
      grants.map((grant) => element("div", "", grant)),
    ]),
  );
  if (!grants.length) return lines;
  const unused = grants.map(([name, last]) =>
    element("div", "", `${name} `, element("small", "", last ? `used ${last}` : "no use on record")),
  );
  const list = Object.assign(element("td", "", unused), { colSpan: 3 });
  return [
    ...lines,
    element(
      "tr",
      "",
      element("td", "", badge("unused")),
      element("td", "", "Grants that no recent call needed"),
      list,
    ),
  ];
}

function badge(access, text = access) {
  return element("span", `badge ${access}`, text);
}

function line(access, tools, condition, [policies, grants]) {
  const labelled = (label, content) => {
    const cell = element("td", "", content);
    cell.dataset.label = label;
    return cell;
  };
  const basis = [labelled("Policy", policies), labelled("Grant", grants)];
  return element(
    "tr",
    "",
    element("td", "", badge(access)),
    element("td", "", tools),
    element("td", "", condition),
    basis,
  );
}

function toolList(row, columns, atOnce, access) {
  const item = (column) => {
    const last = row.used[column]?.[0];
    const use = element("small", isUnused(row, column) ? "stale" : "", last ? `used ${last}` : "unused");
    return element(
      "div",
      "",
      element("code", "", tools[column][0]),
      hasAudit && access !== "never" ? [" ", use] : [],
    );
  };
  if (columns.length <= atOnce + 1) return columns.map(item);
  const rest = element("button", "", `and ${number(columns.length - atOnce)} more`);
  rest.addEventListener("click", () => rest.replaceWith(element("div", "", columns.slice(atOnce).map(item))));
  return [...columns.slice(0, atOnce).map(item), rest];
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", () => draw(PRINCIPALS_AT_ONCE, TOOLS_AT_ONCE, table.tBodies.length));
document.getElementById("print").addEventListener("click", () => print());
// What is signed must be all that the filter selects, not what happens to be unfolded.
addEventListener("beforeprint", () => {
  document.getElementById("meters")?.setAttribute("open", "");
  draw(Infinity, Infinity);
});
addEventListener("afterprint", () => draw(PRINCIPALS_AT_ONCE, TOOLS_AT_ONCE));
showTotals();
filter();
