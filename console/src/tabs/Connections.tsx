import type { JSX } from "preact";
import { type ConnectionInfo, ask, sandboxPath } from "../api";
import { date, size } from "../format";
import { Await, useLoad } from "../work";

export function Connections({ id }: { id: string }): JSX.Element {
  const connections = useLoad((signal) => ask<ConnectionInfo[]>("GET", sandboxPath(id, "/connections"), { signal }), [id]);
  return (
    <>
      <div class="bar">
        <button onClick={connections.reload}>Refresh</button>
      </div>
      <Await of={connections}>{(all) => (all.length > 0 ? <Table all={all} /> : <p class="quiet">It has not used the network.</p>)}</Await>
    </>
  );
}

function Table({ all }: { all: ConnectionInfo[] }): JSX.Element {
  return (
    <table>
      <thead>
        <tr>
          {["Time", "Host", "Address", "Status", "Sent", "Received", "Secrets"].map((name) => (
            <th>{name}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        {all.toReversed().map((it) => (
          <tr>
            <td>{date(it.at_unix)}</td>
            <td class="path">{it.host}</td>
            <td>{it.port === null ? "look-up" : `${it.address}:${it.port}`}</td>
            <td>{it.error ? `${it.status}: ${it.error}` : it.status}</td>
            <td>{it.port !== null && size(it.sent_bytes)}</td>
            <td>{it.port !== null && size(it.received_bytes)}</td>
            <td>{it.secrets.join(", ")}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
