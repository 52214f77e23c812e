// Merging one sandbox's changes into another, after a look at what that would do.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { Action } from "../Action";
import { type FileChange, Refusal, ask, sandboxPath } from "../api";
import { count } from "../format";
import { Await, Problem, useLoad } from "../work";
import { ChangeList } from "./ChangeList";

interface Props {
  from: string;
  /** The sandboxes to choose from, and the likeliest. */
  into: string[];
  first?: string | null;
  path: string;
  onMerged: () => void;
}

async function merge(into: string, json: { from: string; path: string; dry_run?: boolean }, signal?: AbortSignal): Promise<FileChange[]> {
  const call = { json: { ...json, path: json.path || "/" }, signal };
  return (await ask<{ applied: FileChange[] }>("POST", sandboxPath(into, "/merge"), call)).applied;
}

export function Merge(props: Props): JSX.Element | null {
  const { from, path, onMerged } = props;
  const [told, tell] = useState<string>();
  const act = async (into: string): Promise<void> => {
    tell(`Merged ${count((await merge(into, { from, path })).length, "change")} into ${into}.`);
    onMerged();
  };
  return props.into.length === 0 ? null : (
    <>
      <Action name="Merge" title={`Merge the changes of ${from}`} act={act}>
        <Preview {...props} />
      </Action>
      {told && <p class="told" role="status">{told}</p>}
    </>
  );
}

function Preview({ from, into, first, path }: Props): JSX.Element {
  const [target, setTarget] = useState(into.find((id) => id === first) ?? into[0]!);
  const preview = useLoad((signal) => merge(target, { from, path, dry_run: true }, signal), [target]);
  const conflicts = preview.error instanceof Refusal ? preview.error.conflicts : [];
  return (
    <>
      <label>
        Into
        <select name="value" value={target} onChange={(event) => setTarget(event.currentTarget.value)}>
          {into.map((id) => (
            <option key={id}>{id}</option>
          ))}
        </select>
      </label>
      {conflicts.length > 0 ? (
        <>
          <Problem text={`Both have changed ${count(conflicts.length, "path")} in ways that do not combine`} />
          <pre>{conflicts.join("\n")}</pre>
        </>
      ) : (
        <Await of={preview}>{(all) => (all.length > 0 ? <ChangeList changes={all} /> : <p class="quiet">It has all of them already.</p>)}</Await>
      )}
    </>
  );
}
