import type { JSX } from "preact";
import type { FileChange } from "../api";
import { usePages } from "../work";

interface Props {
  changes: FileChange[];
  chosen?: string;
  choose?: (path: string) => void;
}

export function ChangeList({ changes, chosen, choose }: Props): JSX.Element {
  const [shown, more] = usePages(changes);
  return (
    <ul class="changes" aria-label="Changed files">
      {shown.map(({ path, change, is_dir }) => (
        <li key={path} aria-current={path === chosen}>
          <span class={`change ${change}`}>{change}</span>
          {choose && !is_dir ? (
            <button class="link path" onClick={() => choose(path)}>{path}</button>
          ) : (
            <span class="path">{is_dir && path !== "/" ? `${path}/` : path}</span>
          )}
        </li>
      ))}
      {more && <li>{more}</li>}
    </ul>
  );
}
