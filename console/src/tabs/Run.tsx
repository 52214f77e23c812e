import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { type EvalResult, type ExecResult, ask, sandboxPath } from "../api";
import { Problem, useWork } from "../work";

const TIMEOUT_SECS = 300;
const MOST_SHOWN = 100_000;

interface Outcome {
  code: string;
  output: string;
  failure: string;
}

export function Run({ id }: { id: string }): JSX.Element {
  const [outcomes, setOutcomes] = useState<Outcome[]>([]);
  const work = useWork();
  const submit = (event: Event): void => {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    const run = form.get("with") === "shell" ? inShell : inInterpreter;
    work.start(() => run(id, form.get("code") as string).then((outcome) => setOutcomes((earlier) => [outcome, ...earlier])));
  };
  const onKeyDown = (event: KeyboardEvent): void => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) (event.currentTarget as HTMLTextAreaElement).form?.requestSubmit();
  };
  return (
    <>
      <form onSubmit={submit}>
        <textarea name="code" aria-label="Code" rows={5} required spellcheck={false} onKeyDown={onKeyDown} />
        <div class="bar">
          <select name="with" aria-label="Run with">
            <option value="interpreter">Warm interpreter</option>
            <option value="shell">Shell</option>
          </select>
          <button class="primary" aria-busy={work.isBusy}>
            Run
          </button>
          <span class="quiet">or Ctrl+Enter</span>
        </div>
      </form>
      <Problem text={work.error?.message} />
      <div role="log" aria-label="Results">
        {outcomes.map(({ code, output, failure }) => (
          <pre>
            <span class="quiet">{code}</span>
            {"\n"}
            {cut(output)}
            <span class="failure">{cut(failure)}</span>
          </pre>
        ))}
      </div>
    </>
  );
}

async function inInterpreter(id: string, code: string): Promise<Outcome> {
  const done = await ask<EvalResult>("POST", sandboxPath(id, "/eval"), { json: { code, timeout_secs: TIMEOUT_SECS } });
  return { code, output: done.stdout + (done.result ?? ""), failure: done.stderr || (done.error ?? "") };
}

async function inShell(id: string, code: string): Promise<Outcome> {
  const json = { args: ["sh", "-c", code], timeout_secs: TIMEOUT_SECS };
  const { stdout, stderr, exit_code } = await ask<ExecResult>("POST", sandboxPath(id, "/exec"), { json });
  return { code, output: stdout, failure: stderr + (exit_code === 0 ? "" : `It exited with ${exit_code}.`) };
}

function cut(text: string): string {
  return text.length > MOST_SHOWN ? `${text.slice(0, MOST_SHOWN)}\n… The rest is left out.\n` : text;
}
