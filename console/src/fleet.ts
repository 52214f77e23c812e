// All snapshots and sandboxes, kept up to date by the daemon's events.

import { createParser } from "eventsource-parser";
import { useEffect, useState } from "preact/hooks";
import { type SandboxEvent, type SandboxInfo, type SnapshotInfo, ask, readText, send } from "./api";

export type Snapshot = SnapshotInfo & Partial<Details>;

interface Details {
  tag: string;
  origin_tag: string | null;
  exclusive_bytes: number;
}

export interface Fleet {
  sandboxes: SandboxInfo[];
  snapshots: Snapshot[];
  /** Since the daemon started, in milliseconds. */
  means: { spawn?: number; pause?: number };
  /** The same for each sandbox, as far as this page has seen. */
  times: Map<string, Fleet["means"]>;
}

/** No event tells of memory or labels. */
const POLL_MS = 5000;
/** A burst of events costs one list in this time. */
const SPACING_MS = 250;
const RECONNECT_MS = 1000;

export function useFleet(): { fleet?: Fleet; isConnected: boolean } {
  const [fleet, setFleet] = useState<Fleet>();
  const [isConnected, setConnected] = useState(true);
  useEffect(() => {
    const stop = new AbortController();
    void (async () => {
      while (!stop.signal.aborted) {
        const show = (next: Fleet): void => {
          setFleet(next);
          setConnected(true);
        };
        await follow(show, stop.signal).catch(() => setConnected(false));
        await sleep(RECONNECT_MS);
      }
    })();
    return () => stop.abort();
  }, []);
  return { fleet, isConnected };
}

/** Ends only with an error. It subscribes before it lists, so that no change is missed. */
async function follow(show: (fleet: Fleet) => void, stop: AbortSignal): Promise<void> {
  const ended = new AbortController();
  const signal = AbortSignal.any([stop, ended.signal]);
  const times: Fleet["times"] = new Map();
  const stale = { sandboxes: true, snapshots: true };
  const note = ({ type, sandbox_id: id, duration_us }: SandboxEvent): void => {
    stale.sandboxes = true;
    stale.snapshots ||= !id;
    if (id && type === "sandbox_ended") times.delete(id);
    if (id && duration_us !== undefined) {
      times.set(id, { ...times.get(id), [type === "sandbox_started" ? "spawn" : "pause"]: duration_us / 1000 });
    }
  };
  const list = async (): Promise<void> => {
    let snapshots: Snapshot[] = [];
    for (let listedAt = 0; !signal.aborted; await sleep(SPACING_MS)) {
      if (!stale.sandboxes && Date.now() - listedAt < POLL_MS) continue;
      const listsSnapshots = stale.snapshots;
      stale.sandboxes = stale.snapshots = false;
      listedAt = Date.now();
      const [sandboxes, metrics] = await Promise.all([
        ask<SandboxInfo[]>("GET", "/v1/sandboxes", { query: { usage: "true" }, signal }),
        readText("/metrics", { signal }),
      ]);
      if (listsSnapshots) snapshots = await listSnapshots(signal);
      const means = { spawn: mean(metrics, "offshoot_spawn_seconds"), pause: mean(metrics, "offshoot_branch_pause_seconds") };
      show({ sandboxes, snapshots, means, times });
    }
  };
  try {
    const events = await send("GET", "/v1/events", { signal });
    await Promise.all([readEvents(events, note), list()]);
  } finally {
    ended.abort();
  }
}

async function readEvents(reply: Response, note: (event: SandboxEvent) => void): Promise<never> {
  const parser = createParser({ onEvent: ({ data }) => note(JSON.parse(data) as SandboxEvent) });
  await reply.body?.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write: (text) => parser.feed(text) }));
  throw new Error("The daemon has ended its events.");
}

async function listSnapshots(signal: AbortSignal): Promise<Snapshot[]> {
  const [snapshots, lineage] = await Promise.all([
    ask<SnapshotInfo[]>("GET", "/v1/snapshots", { signal }),
    ask<Details[]>("GET", "/v1/lineage", { signal }),
  ]);
  const details = new Map(lineage.map((it) => [it.tag, it]));
  return snapshots.map((snapshot) => ({ ...details.get(snapshot.tag), ...snapshot }));
}

function mean(metrics: string, histogram: string): number | undefined {
  const read = (part: string): number => Number(new RegExp(`^${histogram}_${part} (.*)$`, "m").exec(metrics)?.[1]);
  return read("count") > 0 ? (1000 * read("sum")) / read("count") : undefined;
}

function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}
