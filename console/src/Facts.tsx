import type { JSX } from "preact";

/** Leaves out those that have no value. */
export function Facts({ of }: { of: Record<string, string | number | false | null | undefined> }): JSX.Element {
  const known = Object.entries(of).filter(([, value]) => value);
  return (
    <dl class="facts">
      {known.map(([name, value]) => (
        <>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </>
      ))}
    </dl>
  );
}
