import type { JSX } from "preact";
import { useState } from "preact/hooks";

/** Arrows move among the tabs, and Enter opens one. A tab keeps its state once it has been opened. */
export function Tabs({ tabs }: { tabs: Record<string, JSX.Element> }): JSX.Element {
  const names = Object.keys(tabs);
  const [[shown, ...earlier], setOpened] = useState(names.slice(0, 1));
  const onKeyDown = (event: KeyboardEvent): void => {
    const { previousElementSibling: before, nextElementSibling: after } = event.target as HTMLElement;
    const next = event.key === "ArrowLeft" ? before : event.key === "ArrowRight" ? after : null;
    (next as HTMLElement | null)?.focus();
  };
  return (
    <>
      <div role="tablist" onKeyDown={onKeyDown}>
        {names.map((name) => (
          <button
            role="tab"
            id={`tab-${name}`}
            aria-selected={name === shown}
            tabIndex={name === shown ? 0 : -1}
            onClick={() => setOpened((opened) => [...new Set([name, ...opened])])}
          >
            {name}
          </button>
        ))}
      </div>
      {names.map((name) => (
        <div key={name} role="tabpanel" class="sheet" aria-labelledby={`tab-${name}`} hidden={name !== shown}>
          {(name === shown || earlier.includes(name)) && tabs[name]}
        </div>
      ))}
    </>
  );
}
