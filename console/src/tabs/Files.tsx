import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { type FileInfo, ask, sandboxPath, send } from "../api";
import { date, size } from "../format";
import { Await, Problem, useLoad, usePages, useWork } from "../work";

const MOST_SHOWN = 1 << 20;

const nameOf = (path: string): string => path.slice(path.lastIndexOf("/") + 1);
const parentOf = (path: string): string => path.slice(0, path.lastIndexOf("/")) || "/";

export function Files({ id }: { id: string }): JSX.Element {
  const [path, setPath] = useState(".");
  const work = useWork();
  const found = useLoad(
    async (signal) => {
      const call = { query: { path }, signal };
      const info = await ask<FileInfo>("GET", sandboxPath(id, "/files/stat"), call);
      if (info.kind === "dir") return { info, entries: await ask<FileInfo[]>("GET", sandboxPath(id, "/files/list"), call) };
      const isShown = info.kind === "file" && info.size <= MOST_SHOWN;
      return { info, text: isShown ? await (await send("GET", sandboxPath(id, "/files"), call)).text() : undefined };
    },
    [id, path],
  );
  const info = found.value?.info;

  const go = (event: Event): void => {
    event.preventDefault();
    setPath(new FormData(event.currentTarget as HTMLFormElement).get("path") as string);
    found.reload();
  };
  const upload = (input: HTMLInputElement): void => {
    const files = [...(input.files ?? [])];
    input.value = "";
    const taken = files.filter((file) => found.value?.entries?.some((entry) => nameOf(entry.path) === file.name));
    if (taken.length > 0 && !confirm(`Replace ${taken.map((file) => file.name).join(", ")}?`)) return;
    work.start(async () => {
      for (const file of files) await send("PUT", sandboxPath(id, "/files"), { query: { path: `${info?.path}/${file.name}` }, file });
      found.reload();
    });
  };
  return (
    <>
      <form class="bar" onSubmit={go}>
        <button type="button" onClick={() => setPath(parentOf(info?.path ?? path))}>Up</button>
        <input key={info?.path} name="path" class="grow path" aria-label="Path" required defaultValue={info?.path ?? path} />
        <button>Open</button>
        {info && info.path !== "/" && (
          <button type="button" aria-busy={work.isBusy} onClick={() => work.start(() => download(id, info))}>Download</button>
        )}
        {info?.kind === "dir" && (
          <label class="button">
            Upload
            <input type="file" multiple onChange={(event) => upload(event.currentTarget)} />
          </label>
        )}
      </form>
      <Problem text={work.error?.message} />
      <Await of={found}>
        {({ info, entries, text }) => {
          if (entries) return <Listing entries={entries} open={setPath} />;
          if (text === undefined || text.includes("\0")) return <p class="quiet">It has {size(info.size)}, and is not shown here.</p>;
          return <pre>{text}</pre>;
        }}
      </Await>
    </>
  );
}

function Listing({ entries, open }: { entries: FileInfo[]; open: (path: string) => void }): JSX.Element {
  const [shown, more] = usePages(entries.toSorted((a, b) => Number(b.kind === "dir") - Number(a.kind === "dir")));
  if (entries.length === 0) return <p class="quiet">This folder is empty.</p>;
  return (
    <>
      <table>
        <thead>
          <tr>
            {["Name", "Size", "Mode", "Modified"].map((name) => (
              <th>{name}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((entry) => (
            <tr key={entry.path}>
              <td class="path">
                <button class="link" onClick={() => open(entry.path)}>{nameOf(entry.path) + (entry.kind === "dir" ? "/" : "")}</button>
                {entry.link_target && <span class="quiet"> → {entry.link_target}</span>}
              </td>
              <td>{entry.kind === "file" && size(entry.size)}</td>
              <td>{entry.mode}</td>
              <td>{date(entry.modified_unix)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {more}
    </>
  );
}

/** A folder comes as a tar. The daemon types both as bytes, so that the browser never shows one as a page. */
async function download(id: string, { path, kind }: FileInfo): Promise<void> {
  const reply = await send("GET", sandboxPath(id, kind === "dir" ? "/archive" : "/files"), { query: { path } });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await reply.blob());
  link.download = nameOf(path) + (kind === "dir" ? ".tar" : "");
  link.click();
  URL.revokeObjectURL(link.href);
}
