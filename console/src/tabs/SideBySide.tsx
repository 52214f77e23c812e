// One file's patch in two columns.

import { parsePatch } from "diff";
import type { JSX } from "preact";
import { readText, sandboxPath } from "../api";
import { Await, useLoad, usePages } from "../work";

interface Line {
  number: number;
  text: string;
}

/** A row with neither side stands for the lines between two hunks. */
interface Row {
  old?: Line;
  new?: Line;
  isChanged?: boolean;
}

export function SideBySide({ id, against, path }: { id: string; against: string; path: string }): JSX.Element {
  const patch = useLoad(
    async (signal) => {
      const text = await readText(sandboxPath(id, "/changes"), { query: { against, path, format: "patch" }, signal });
      return { rows: rowsOf(text), isBinary: /^GIT binary patch$/m.test(text) };
    },
    [id, against, path],
  );
  return (
    <Await of={patch}>
      {({ rows, isBinary }) => {
        if (rows.length > 0) return <Table rows={rows} names={[against || "At its start", id]} path={path} />;
        return <p class="quiet">{isBinary ? "This file is not text." : "No line differs. Its mode or owner may."}</p>;
      }}
    </Await>
  );
}

function rowsOf(patch: string): Row[] {
  const rows: Row[] = [];
  for (const hunk of parsePatch(patch).flatMap((file) => file.hunks)) {
    if (rows.length > 0) rows.push({});
    let [before, after, unpaired] = [hunk.oldStart, hunk.newStart, rows.length];
    for (const line of hunk.lines) {
      const text = line.slice(1);
      if (line.startsWith("-")) {
        rows.push({ old: { number: before++, text }, isChanged: true });
      } else if (line.startsWith("+")) {
        (rows[unpaired++] ??= { isChanged: true }).new = { number: after++, text };
      } else if (line.startsWith(" ")) {
        unpaired = rows.push({ old: { number: before++, text }, new: { number: after++, text } });
      }
    }
  }
  return rows;
}

function Table({ rows, names, path }: { rows: Row[]; names: string[]; path: string }): JSX.Element {
  const [shown, more] = usePages(rows);
  const cells = (line: Line | undefined, kind: string | false | undefined): JSX.Element => (
    <>
      <td class="number">{line?.number}</td>
      <td class={line ? kind || undefined : "absent"}>{line?.text}</td>
    </>
  );
  return (
    <>
      <table class="sides" aria-label={`Changes to ${path}`}>
        <thead>
          <tr>
            {names.map((name) => (
              <>
                <td class="number" />
                <th>{name}</th>
              </>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row) => (
            <tr>
              {cells(row.old, row.isChanged && "deleted")}
              {cells(row.new, row.isChanged && "added")}
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </>
  );
}
