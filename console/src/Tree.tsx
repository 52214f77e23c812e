// The tree. Only the rows that can be seen are in the page, so its size does not matter.

import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { type Member, type Row, labelsOf, rowsOf } from "./family";
import { shortId, size } from "./format";

/** As in style.css. */
const ROW_HEIGHT = 32;
const SPARE_ROWS = 8;

interface Props {
  members: Map<string, Member>;
  selected?: Member;
  select: (key: string) => void;
}

export function Tree({ members, selected, select }: Props): JSX.Element {
  const [collapsed, setCollapsed] = useState(new Set<string>());
  const [filter, setFilter] = useState("");
  const [scrolled, setScrolled] = useState(0);
  const list = useRef<HTMLDivElement>(null);
  const rows = useMemo(() => rowsOf(members, collapsed, filter), [members, collapsed, filter]);
  const at = rows.findIndex((row) => row.member === selected);

  useLayoutEffect(() => {
    const view = list.current;
    if (!view || at < 0) return;
    view.scrollTop = Math.min(Math.max(view.scrollTop, (at + 1) * ROW_HEIGHT - view.clientHeight), at * ROW_HEIGHT);
    setScrolled(view.scrollTop);
  }, [selected?.key, filter]);

  const toggle = ({ key }: Member): void => {
    const next = new Set(collapsed);
    if (!next.delete(key)) next.add(key);
    setCollapsed(next);
  };
  const isOpen = (member: Member): boolean | undefined =>
    member.children.length > 0 ? filter.trim() !== "" || !collapsed.has(member.key) : undefined;
  const go = (index: number): void => {
    const row = rows[Math.min(Math.max(index, 0), rows.length - 1)];
    if (row) select(row.member.key);
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    const page = Math.floor((list.current?.clientHeight ?? 0) / ROW_HEIGHT);
    const moves: Record<string, () => unknown> = {
      ArrowDown: () => go(at + 1),
      ArrowUp: () => go(at - 1),
      PageDown: () => go(at + page),
      PageUp: () => go(at - page),
      Home: () => go(0),
      End: () => go(rows.length),
      ArrowRight: () => selected && (isOpen(selected) === false ? toggle(selected) : isOpen(selected) && go(at + 1)),
      ArrowLeft: () => selected && (isOpen(selected) ? toggle(selected) : selected.parent && select(selected.parent.key)),
    };
    if (!(event.key in moves)) return;
    event.preventDefault();
    moves[event.key]?.();
  };

  const first = Math.max(Math.floor(scrolled / ROW_HEIGHT) - SPARE_ROWS, 0);
  const drawn = rows.slice(first, first + Math.ceil(screen.height / ROW_HEIGHT) + 2 * SPARE_ROWS);
  return (
    <nav class="family">
      <input type="search" aria-label="Filter" placeholder="Filter by name, label or status" value={filter} onInput={(event) => setFilter(event.currentTarget.value)} />
      <div
        ref={list}
        role="tree"
        aria-label="Snapshots and sandboxes"
        aria-activedescendant={at < 0 ? undefined : selected?.key}
        tabIndex={0}
        onKeyDown={onKeyDown}
        onScroll={(event) => setScrolled(event.currentTarget.scrollTop)}
      >
        <div role="none" style={{ height: `${rows.length * ROW_HEIGHT}px`, paddingTop: `${first * ROW_HEIGHT}px` }}>
          {drawn.map((row) => (
            <Item key={row.member.key} row={row} isSelected={row.member === selected} isOpen={isOpen(row.member)} select={select} toggle={toggle} />
          ))}
        </div>
        {rows.length === 0 && <p class="quiet">Nothing matches.</p>}
      </div>
    </nav>
  );
}

interface ItemProps {
  row: Row;
  isSelected: boolean;
  isOpen?: boolean;
  select: (key: string) => void;
  toggle: (member: Member) => void;
}

function Item({ row: { member, depth, place, lines }, isSelected, isOpen, select, toggle }: ItemProps): JSX.Element {
  const { status } = member.info;
  const figure = member.kind === "snapshot" ? "snapshot" : size(member.info.usage?.memory_bytes ?? 0);
  return (
    <div
      role="treeitem"
      id={member.key}
      aria-selected={isSelected}
      aria-expanded={isOpen}
      aria-level={depth}
      aria-posinset={place[0]}
      aria-setsize={place[1]}
      onClick={() => select(member.key)}
    >
      {lines.map((goesOn, level) => (
        <span class={`line ${goesOn ? "goes-on" : ""} ${level === lines.length - 1 ? "elbow" : ""}`} />
      ))}
      <span class={`node ${isOpen ? "open" : ""}`}>
        <span class={`mark ${member.kind} ${status}`} />
      </span>
      <span class="name" title={member.name}>
        {member.kind === "sandbox" ? shortId(member.name) : member.name}
      </span>
      {isOpen !== undefined && (
        <span class="toggle" aria-hidden="true" onClick={() => toggle(member)}>
          {isOpen ? "▾" : "▸"} {member.children.length}
        </span>
      )}
      <span class="labels">{labelsOf(member).join(" ")}</span>
      <span class="figure">{status === "running" || status === "ready" ? figure : status}</span>
    </div>
  );
}
