// Requests that a person waits for, and how they are shown meanwhile.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { sentence } from "./format";

export interface Work {
  isBusy: boolean;
  error?: Error;
  /** Does nothing while it is busy. */
  start: (task: () => Promise<unknown>) => void;
}

export function useWork(): Work {
  const [state, setState] = useState<Omit<Work, "start">>({ isBusy: false });
  const start = (task: () => Promise<unknown>): void => {
    if (state.isBusy) return;
    setState({ isBusy: true });
    task().then(
      () => setState({ isBusy: false }),
      (error: Error) => setState({ isBusy: false, error }),
    );
  };
  return { ...state, start };
}

export interface Loaded<T> {
  value?: T;
  error?: Error;
  reload: () => void;
}

/** Loads again when `inputs` change, and then drops the request before. */
export function useLoad<T>(load: (signal: AbortSignal) => Promise<T>, inputs: unknown[]): Loaded<T> {
  const [round, setRound] = useState(0);
  const wanted = JSON.stringify([inputs, round]);
  const [state, setState] = useState<{ of?: string; value?: T; error?: Error }>({});
  useEffect(() => {
    const stop = new AbortController();
    load(stop.signal).then(
      (value) => stop.signal.aborted || setState({ of: wanted, value }),
      (error: Error) => stop.signal.aborted || setState({ of: wanted, error }),
    );
    return () => stop.abort();
  }, [wanted]);
  return { ...(state.of === wanted && state), reload: () => setRound((last) => last + 1) };
}

export function Await<T>({ of, children }: { of: Loaded<T>; children: (value: T) => ComponentChildren }): JSX.Element {
  if (of.error) return <Problem text={of.error.message} />;
  return of.value === undefined ? <p class="quiet" role="status">Loading…</p> : <>{children(of.value)}</>;
}

export function Problem({ text }: { text?: string | null }): JSX.Element | null {
  return text ? <p class="problem" role="alert">{sentence(text)}</p> : null;
}

const PAGE = 500;

/** Shows a long list a page at a time. */
export function usePages<T>(all: T[]): [T[], JSX.Element | false] {
  const [shown, setShown] = useState(PAGE);
  const more = all.length > shown && (
    <button onClick={() => setShown(shown + PAGE)}>Show more of {all.length.toLocaleString()}</button>
  );
  return [all.slice(0, shown), more];
}
