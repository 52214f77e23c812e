import { FitAddon } from "@xterm/addon-fit";
import { Terminal as Xterm } from "@xterm/xterm";
import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type StreamNotice, openSocket, sandboxPath } from "../api";
import { sentence } from "../format";

const SHELL = ["sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi"];

export function Terminal({ id }: { id: string }): JSX.Element {
  const place = useRef<HTMLDivElement>(null);
  const [ending, setEnding] = useState<string>();
  const [round, setRound] = useState(0);
  useEffect(() => {
    setEnding(undefined);
    return attach(place.current!, id, (why) => setEnding((first) => first ?? why));
  }, [id, round]);
  return (
    <>
      <div class="bar">
        <span class="quiet" role="status">{ending ?? "Shift+Tab leaves the terminal."}</span>
        {ending && <button onClick={() => setRound(round + 1)}>New shell</button>}
      </div>
      <div class="screen" ref={place} />
    </>
  );
}

/** Returns what ends the shell. */
function attach(place: HTMLElement, id: string, ended: (why: string) => void): () => void {
  // A guest's links are not followed.
  const terminal = new Xterm({ fontSize: 13, theme: { background: "#10140f" }, linkHandler: { activate: () => {} } });
  const [fit, socket, encoder] = [new FitAddon(), openSocket(sandboxPath(id, "/exec")), new TextEncoder()];
  const send = (message: string | Uint8Array<ArrayBuffer>): unknown => socket.readyState === WebSocket.OPEN && socket.send(message);
  terminal.loadAddon(fit);
  terminal.open(place);
  terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
  terminal.onData((text) => send(encoder.encode(text)));
  terminal.onResize((size) => send(JSON.stringify({ type: "resize", ...size })));
  const watcher = new ResizeObserver(() => place.clientWidth > 0 && fit.fit());
  watcher.observe(place);

  socket.onopen = () => {
    send(JSON.stringify({ args: SHELL, env: { TERM: "xterm-256color" }, pty: { cols: terminal.cols, rows: terminal.rows } }));
    terminal.focus();
  };
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    if (typeof data !== "string") return terminal.write(new Uint8Array(data, 1));
    const notice = JSON.parse(data) as StreamNotice;
    if (notice.type === "exited") ended(`The shell exited with ${notice.exit_code}.`);
    if (notice.type === "error") ended(sentence(notice.error));
  };
  socket.onclose = () => ended("The connection has closed.");
  return () => {
    socket.onclose = null;
    socket.close();
    watcher.disconnect();
    terminal.dispose();
  };
}
