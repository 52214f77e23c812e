// Trying something in several forks, and keeping the best.

import type { ChildOptions } from "./options.js";
import type { Sandbox } from "./sandbox.js";
import type { FileChange } from "./wire.js";

type Score = number | null | undefined;

/** Gives a score, or nothing if the attempt is out. The signal fires when the result is no longer wanted. */
export type Attempt = (fork: Sandbox, index: number, signal: AbortSignal) => Score | Promise<Score>;

export interface BestOfOptions extends ChildOptions {
  /** The most attempts at a time, 8 by default. */
  concurrency?: number;
  /** Merges the winner's changes under this path into the source, and kills the winner too. */
  merge?: string;
  signal?: AbortSignal;
}

export interface Winner {
  index: number;
  score: number;
  /** Where its work is: its fork, or the source after a merge. */
  sandbox: Sandbox;
  /** Of all attempts. */
  scores: Score[];
  /** What a merge changed in the source. */
  applied: FileChange[];
}

/** @internal */
export async function bestOf(
  source: Sandbox,
  n: number,
  attempt: Attempt,
  { concurrency = 8, merge, signal, ...options }: BestOfOptions,
): Promise<Winner | undefined> {
  if (!(concurrency >= 1)) throw new RangeError("the concurrency must be at least 1");
  signal?.throwIfAborted();
  // A fork that was given up half way could still succeed, and nobody would know its ids.
  const forks = await source.fork(n, options);
  try {
    const scores = await scoreAll(forks, attempt, concurrency, signal);
    const valid = scores.filter((score): score is number => typeof score === "number" && !Number.isNaN(score));
    if (valid.length === 0) return undefined;
    const score = Math.max(...valid);
    const index = scores.indexOf(score);
    if (merge !== undefined) {
      return { index, score, scores, sandbox: source, applied: await source.merge(forks[index]!, { path: merge }) };
    }
    await Promise.all(forks.filter((_, other) => other !== index).map((loser) => loser.kill()));
    signal?.throwIfAborted();
    return { index, score, scores, sandbox: forks.splice(0)[index]!, applied: [] };
  } finally {
    await forks.kill();
  }
}

/** Ends at the first error or at an abort, without waiting for the attempts that still run. */
async function scoreAll(forks: Sandbox[], attempt: Attempt, concurrency: number, signal?: AbortSignal): Promise<Score[]> {
  signal?.throwIfAborted();
  const [over, scores, waiting] = [new AbortController(), new Array<Score>(forks.length), [...forks].entries()];
  const work = async (): Promise<void> => {
    for (const [index, fork] of waiting) {
      if (!over.signal.aborted) scores[index] = await attempt(fork, index, over.signal);
    }
  };
  const aborted = new Promise((resolve) => signal?.addEventListener("abort", resolve, { signal: over.signal }));
  try {
    await Promise.race([aborted, Promise.all(Array.from({ length: Math.min(concurrency, forks.length) }, work))]);
    signal?.throwIfAborted();
    return scores;
  } finally {
    over.abort();
  }
}
