import type { JSX } from "preact";
import { useId, useState } from "preact/hooks";
import { type FileChange, type SandboxInfo, ask, sandboxPath } from "../api";
import type { Fleet } from "../fleet";
import { Await, useLoad } from "../work";
import { ChangeList } from "./ChangeList";
import { Merge } from "./Merge";
import { SideBySide } from "./SideBySide";

export function Changes({ sandbox, fleet }: { sandbox: SandboxInfo; fleet: Fleet }): JSX.Element {
  const { id } = sandbox;
  const [query, setQuery] = useState({ against: "", path: "" });
  const [chosen, choose] = useState<string>();
  const changes = useLoad((signal) => ask<FileChange[]>("GET", sandboxPath(id, "/changes"), { query, signal }), [id, query]);
  const submit = (event: Event): void => {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    setQuery({ against: (form.get("against") as string).trim(), path: form.get("path") as string });
    changes.reload();
  };
  const relatives = useId();
  const others = fleet.sandboxes.map((it) => it.id).filter((other) => other !== id);
  return (
    <>
      <div class="bar">
        <form class="bar grow" onSubmit={submit}>
          <input name="against" class="grow" aria-label="Compare with" placeholder="Its start, a sandbox or a tag" list={relatives} />
          <datalist id={relatives}>
            {[...others, ...fleet.snapshots.map((it) => it.tag)].map((name) => (
              <option key={name} value={name} />
            ))}
          </datalist>
          <input name="path" class="grow path" aria-label="Under the path" placeholder="/" />
          <button>Compare</button>
        </form>
        <Merge from={id} into={others} first={query.against || sandbox.parent_id} path={query.path} onMerged={changes.reload} />
      </div>
      <Await of={changes}>
        {(all) => {
          if (all.length === 0) return <p class="quiet">No file differs.</p>;
          const files = all.filter((change) => !change.is_dir);
          const path = (files.find((change) => change.path === chosen) ?? files[0])?.path;
          return (
            <>
              <ChangeList changes={all} chosen={path} choose={choose} />
              {path && <SideBySide id={id} against={query.against} path={path} />}
            </>
          );
        }}
      </Await>
    </>
  );
}
