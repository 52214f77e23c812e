// A button that asks in a dialog before it acts.

import type { ComponentChildren, JSX } from "preact";
import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Problem, useWork } from "./work";

interface Props {
  name: string;
  title: string;
  style?: "primary" | "danger";
  /** What the dialog says, and its one field, which is called `value`. */
  children: ComponentChildren;
  act: (value: string) => Promise<unknown>;
}

export function Action(props: Props): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <button class={props.style} onClick={() => setOpen(true)}>
        {props.name}
      </button>
      {isOpen && <Dialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

function Dialog({ name, title, style, children, act, onClose }: Props & { onClose: () => void }): JSX.Element {
  const [dialog, work, id] = [useRef<HTMLDialogElement>(null), useWork(), useId()];
  useLayoutEffect(() => dialog.current?.showModal(), []);
  const submit = (event: Event): void => {
    event.preventDefault();
    const value = new FormData(event.currentTarget as HTMLFormElement).get("value") as string | null;
    work.start(() => act(value?.trim() ?? "").then(() => dialog.current?.close()));
  };
  return (
    <dialog ref={dialog} aria-labelledby={id} onClose={onClose}>
      <form onSubmit={submit}>
        <h2 id={id}>{title}</h2>
        {children}
        <Problem text={work.error?.message} />
        <div class="bar end">
          <button type="button" onClick={() => dialog.current?.close()}>
            Cancel
          </button>
          <button class={style ?? "primary"} aria-busy={work.isBusy}>
            {name}
          </button>
        </div>
      </form>
    </dialog>
  );
}

export function HowMany(): JSX.Element {
  return (
    <label>
      How many
      <input name="value" type="number" min={1} max={1000} defaultValue="1" required onFocus={(event) => event.currentTarget.select()} />
    </label>
  );
}
