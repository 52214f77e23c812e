// How snapshots and sandboxes hang together, and the rows in which that is drawn.

import type { SandboxInfo } from "./api";
import type { Fleet, Snapshot } from "./fleet";

export type Member = { key: string; name: string; createdAt: number; parent?: Member; children: Member[] } & (
  | { kind: "sandbox"; info: SandboxInfo }
  | { kind: "snapshot"; info: Snapshot }
);

export interface Row {
  member: Member;
  depth: number;
  /** Its place among the siblings that are shown, from 1, and their number. */
  place: [number, number];
  /** For each of the levels that are drawn, whether the line at that level goes on below this row. */
  lines: boolean[];
}

/** A long chain of forks is indented no further than this. */
const MOST_LEVELS = 10;

export const keyOf = (kind: Member["kind"], name?: string | null): string => `${kind}:${name}`;

export function family({ sandboxes, snapshots }: Fleet): Map<string, Member> {
  const common = (kind: Member["kind"], name: string, createdAt: number) => ({ key: keyOf(kind, name), name, createdAt, children: [] });
  const members: Member[] = [
    ...sandboxes.map((info): Member => ({ kind: "sandbox", info, ...common("sandbox", info.id, info.created_at_unix) })),
    ...snapshots.map((info): Member => ({ kind: "snapshot", info, ...common("snapshot", info.tag, info.created_at_unix) })),
  ];
  const all = new Map(members.map((member) => [member.key, member]));
  for (const member of members) {
    const { kind, info } = member;
    const candidates =
      kind === "sandbox"
        ? [keyOf("sandbox", info.parent_id), keyOf("snapshot", info.snapshot_tag)]
        : [keyOf("sandbox", info.branched_from), keyOf("snapshot", info.origin_tag)];
    // A sandbox that was rolled back to its own BRANCH would be its own ancestor.
    member.parent = candidates.map((key) => all.get(key)).find((parent) => parent && !ancestry(parent).includes(member));
  }
  members.sort((a, b) => a.createdAt - b.createdAt || (a.name < b.name ? -1 : 1));
  for (const member of members) member.parent?.children.push(member);
  return new Map(members.map((member) => [member.key, member]));
}

/** The member, its parent, and so on. */
export function ancestry(member: Member): Member[] {
  const all = [];
  for (let next: Member | undefined = member; next; next = next.parent) all.push(next);
  return all;
}

export function labelsOf(member: Member): string[] {
  return member.kind === "sandbox" ? Object.entries(member.info.labels).map(([name, value]) => `${name}=${value}`) : [];
}

/** With a filter, it has the members that match and those above them. */
export function rowsOf(all: Map<string, Member>, collapsed: Set<string>, filter: string): Row[] {
  const wanted = filter.trim().toLowerCase();
  const matches = (member: Member): boolean =>
    [member.name, member.info.status, ...labelsOf(member)].some((text) => text.toLowerCase().includes(wanted));
  const shown = wanted ? new Set([...all.values()].filter(matches).flatMap(ancestry)) : undefined;

  const rows: Row[] = [];
  const waiting: Row[] = [];
  const add = (members: Member[], above?: Row): void => {
    const siblings = members.filter((member) => shown?.has(member) ?? true);
    for (let index = siblings.length - 1; index >= 0; index--) {
      const lines = above ? [...above.lines.slice(0, MOST_LEVELS - 1), index < siblings.length - 1] : [];
      waiting.push({ member: siblings[index]!, depth: (above?.depth ?? 0) + 1, place: [index + 1, siblings.length], lines });
    }
  };
  add([...all.values()].filter((member) => !member.parent));
  for (let row = waiting.pop(); row; row = waiting.pop()) {
    rows.push(row);
    if (shown || !collapsed.has(row.member.key)) add(row.member.children, row);
  }
  return rows;
}
