// Generated from the OpenAPI document by sdk/generate_wire.py. Do not edit.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /** @enum {string} */
        BranchMode: "full" | "diff" | "live";
        BranchOptions: {
            diff?: boolean;
            measure_diff?: boolean;
            mode?: components["schemas"]["BranchMode"];
            parent_tag?: string;
            tag?: string;
            /** @description With false, which needs the mode `live`, the reply comes right after the pause. */
            wait?: boolean;
        };
        /** @description A line of a build's log, or last of all its snapshot or its error. */
        BuildEvent: {
            code?: string;
            error?: string;
            log?: string;
            snapshot?: components["schemas"]["SnapshotInfo"];
            /** @description The HTTP status that goes with the code. */
            status?: number;
        };
        /** @description A TCP connection of a sandbox, or its look-up of a name. */
        ConnectionInfo: {
            address: string | null;
            at_unix: number;
            error: string | null;
            /** @description The guest chooses this text. A connection has the name that its address was looked up by. */
            host: string | null;
            /** @enum {string} */
            kind: "connection" | "lookup";
            port: number | null;
            received_bytes: number;
            /** @description The names of the secrets that its requests carried. */
            secrets: string[];
            sent_bytes: number;
            /**
             * @description The policy has `refused` it, or has `cut` it since. `failed` has any other cause.
             * @enum {string}
             */
            status: "open" | "closed" | "cut" | "refused" | "failed" | "resolved" | "not_found";
        };
        EvalResult: {
            error: string | null;
            exit_code: number;
            /** @description The `repr` of a final expression. */
            result: string | null;
            stderr: string;
            stdout: string;
            timed_out: boolean;
            truncated: boolean;
            /** @description The JSON form of `result`, where it has one. */
            value: unknown;
        };
        ExecOptions: {
            /** @description The program and its arguments, with no shell. With `session`, one script. */
            args: string[];
            cwd?: string;
            env?: {
                [key: string]: string;
            };
            /** @description Of a stream that passes the limit, keeps the start and the end, half of the limit for each. */
            keep_tail?: boolean;
            /** @description How many bytes of each stream are kept. The default, and the most, is 16 MiB. */
            output_limit?: number;
            /** @description The name of the shell session that runs the script. Its first script makes it. */
            session?: string;
            stdin?: string;
            /** @description In place of `stdin`, for input that is not text. */
            stdin_base64?: string;
            /** @description With null there is no time limit. */
            timeout_secs?: number;
            user?: string;
        };
        ExecResult: {
            /** @description -N after signal N, 124 after the timeout, and 126 or 127 if it could not be run. */
            exit_code: number;
            stderr: string;
            stdout: string;
            timed_out: boolean;
            truncated: boolean;
        };
        FileChange: {
            /**
             * @description A file is `modified` if its contents, type, permissions or owner differ.
             * @enum {string}
             */
            change: "added" | "modified" | "deleted";
            is_dir: boolean;
            path: string;
        };
        FileInfo: {
            group: string;
            /** @enum {string} */
            kind: "file" | "dir" | "other";
            link_target: string | null;
            /** @description In octal. */
            mode: string;
            modified_unix: number;
            owner: string;
            path: string;
            size: number;
        };
        /** @description A command that runs in the background, or has done so. */
        JobInfo: {
            /** @description The start of its program and arguments, joined by spaces. */
            command: string;
            /** @description Null while it runs. */
            exit_code: number | null;
            id: number;
            /** @description How many bytes it has written to both streams. */
            output_end: number;
            /** @description The offset of the oldest byte of output that is kept. */
            output_start: number;
            pid: number;
            started_at_unix: number;
            timed_out: boolean;
        };
        /** @description A part of a job's output. */
        JobOutput: {
            /** @description Whether the job has ended, and has no output after this. */
            done: boolean;
            /** @description How many bytes between the offset and the first piece are no longer kept. */
            dropped: number;
            job: components["schemas"]["JobInfo"];
            next_offset: number;
            pieces: {
                data_base64: string;
                /** @enum {string} */
                stream: "stdout" | "stderr";
            }[];
        };
        Mount: {
            guest: string;
            /** @description A folder under one of the daemon's `--allow-path`. */
            host: string;
            read_only?: boolean;
        };
        /** @description In a request, a policy or a limit that is left out stays as the sandbox or its source has it. */
        Network: {
            /** @description Each is a CIDR or a host name, with a port or without. */
            allow?: string[];
            /** @description The limit in each direction, in megabits a second. 0 is none. */
            bandwidth_mbps?: number;
            /** @description The public addresses that it may not reach. Each is a CIDR, with a port or without. */
            deny?: string[];
            /**
             * @description `none`, `public`, `allow` or `deny`. It may be left out beside a list.
             * @enum {string}
             */
            egress?: "none" | "public" | "allow" | "deny";
            /** @description In a reply: why the host could not give the sandbox a link. */
            error?: string;
        };
        /** @description A daemon. One that is asked directly lists only itself, as `local`. */
        NodeInfo: {
            available_memory_mib: number;
            /** @description Why it is lost. Its figures are then the last that it gave. */
            error: string | null;
            max_sandboxes: number;
            memory_mib: number;
            name: string;
            /** @description Those that run or restart. */
            sandboxes: number;
            /**
             * @description A node that is `draining` gets no new sandbox. One that is `lost` does not answer.
             * @enum {string}
             */
            status: "ready" | "draining" | "lost";
        };
        PingResult: {
            agent_lang: string;
            numpy_version: string;
            pid: number;
            pong: boolean;
            warmup_ready: boolean;
        } & {
            [key: string]: unknown;
        };
        /** @description The data of one server-sent event. Later releases may add types. */
        SandboxEvent: {
            /** @description For `missed`: how many events were lost, if that is known. */
            count?: number;
            /** @description For `sandbox_started`: how long that took. For `sandbox_branched`: the pause. */
            duration_us?: number;
            /** @description For `sandbox_failed`: how its guest ended. */
            error?: string;
            /** @description For `sandbox_ended`: `killed`, `expired`, `stopped` or `evicted`. */
            reason?: string;
            sandbox_id?: string;
            tag?: string;
            time_unix_ms: number;
            /** @enum {string} */
            type: "sandbox_started" | "sandbox_suspended" | "sandbox_resumed" | "sandbox_rolled_back" | "sandbox_branched" | "sandbox_failed" | "sandbox_restarted" | "sandbox_ended" | "sandbox_moved" | "snapshot_ready" | "snapshot_failed" | "snapshot_deleted" | "missed";
        };
        SandboxInfo: {
            branch_count: number;
            cpu_limit_percent: number | null;
            created_at_unix: number;
            disk_limit_mib: number | null;
            error: string | null;
            /** @description Its deadline. */
            expires_at_unix?: number | null;
            /** @description For forkd's clients. Nothing listens there. */
            guest_addr: string;
            has_branched: boolean;
            id: string;
            idle_suspend_secs?: number | null;
            labels: {
                [key: string]: string;
            };
            last_branch_memory_path: string | null;
            memory_limit_mib: number | null;
            mounts: components["schemas"]["Mount"][];
            netns: string | null;
            network: components["schemas"]["Network"];
            /** @description Where it is. Only a gateway says. */
            node?: string;
            /** @description The sandbox that it was forked from. */
            parent_id?: string | null;
            pid: number | null;
            restarts: number;
            /** @description The names of its secrets, if it has any. */
            secrets?: string[];
            snapshot_tag: string;
            status: components["schemas"]["SandboxStatus"];
            /** @description In a list that has been asked for it. */
            usage?: components["schemas"]["Usage"];
            /** @description In the reply that starts it: the fields of the request that were ignored. */
            warnings?: string[];
        };
        /** @enum {string} */
        SandboxStatus: "running" | "suspended" | "restarting" | "failed";
        /** @description No reply has a secret's value. */
        SecretInfo: {
            hosts: string[];
            name: string;
            /** @description What the variable of this name holds in a sandbox. */
            placeholder: string;
            updated_at_unix: number;
        };
        /** @description A shell session. */
        SessionInfo: {
            last_used_unix: number;
            name: string;
            /** @description The user who made it. No other can use it. */
            user: string;
        };
        SnapshotInfo: {
            bootable: boolean;
            branched_from?: string;
            created_at_unix: number;
            diff_logical_bytes?: number;
            diff_ms?: number;
            diff_physical_bytes?: number;
            dir: string;
            memory_mib?: number;
            pause_ms?: number;
            pause_us?: number;
            /** @description It is there, and true, if the administrator lets every tenant use the snapshot. */
            shared?: boolean;
            /** @enum {string} */
            status: "writing" | "ready" | "failed";
            tag: string;
            vcpus?: number;
            warning?: string;
            /** @description In the reply that makes it: what was ignored of the request or the image. */
            warnings?: string[];
        };
        /** @description The body of a spawn, and without the tag that of a fork. */
        SpawnOptions: {
            /** @description 100 is one CPU. */
            cpu_limit_percent?: number;
            /** @description The most that each may write. */
            disk_limit_mib?: number;
            /** @description For the interpreter and every command. Children inherit them. */
            env?: {
                [key: string]: string;
            };
            /** @description Whether memory that the snapshot never used gets huge pages, which are faster and cost more. */
            hugepages?: boolean;
            /** @description Each is suspended after this long with no call, stream or connection. */
            idle_suspend_secs?: number;
            /** @description For a fork: whether the children keep the source's labels, limits, idle time and deadline. */
            inherit?: boolean;
            labels?: {
                [key: string]: string;
            };
            live_fork?: boolean;
            /** @description The most host memory that each may have to itself. It does not change the guest's RAM. */
            memory_limit_mib?: number;
            mounts?: components["schemas"]["Mount"][];
            /** @description All start, or none does. A workspace has one. */
            n?: number;
            network?: components["schemas"]["Network"];
            /** @description This, `prewarm` and `live_fork` tune forkd, and have no effect here. */
            per_child_netns?: boolean;
            prewarm?: boolean;
            /** @description Whether to renew the interpreter's generators. By default they are. */
            reseed?: boolean;
            /** @enum {string} */
            restart?: "never" | "on-failure";
            /** @description The names of their secrets, in place of their source's. Each variable holds a placeholder. */
            secrets?: string[];
            snapshot_tag: string;
            /** @description Each is killed this long after the reply. */
            ttl_secs?: number;
        };
        StreamNotice: {
            pid: number;
            /** @constant */
            type: "started";
        } | {
            exit_code: number;
            timed_out: boolean;
            /** @constant */
            type: "exited";
        } | {
            /**
             * @description The kind of an error. A code never changes, and later releases may add codes.
             * @enum {string}
             */
            code: "invalid_input" | "unauthorized" | "forbidden" | "permission_denied" | "sandbox_not_found" | "snapshot_not_found" | "workspace_not_found" | "not_found" | "route_not_found" | "method_not_allowed" | "request_timeout" | "tag_taken" | "workspace_exists" | "tag_holds_state" | "snapshot_writing" | "has_dependents" | "snapshot_unbootable" | "port_closed" | "interrupted" | "sandbox_suspended" | "sandbox_failed" | "agent_too_old" | "idempotency_key_reused" | "body_too_large" | "unsupported_media_type" | "invalid_body" | "build_failed" | "upgrade_required" | "guest_error" | "storage_error" | "internal" | "busy" | "no_kvm" | "shutting_down" | "secret_not_found" | "authority_not_trusted" | "tenant_not_found" | "tenant_exists" | "tenant_not_empty" | "quota_exceeded" | "merge_conflict" | "node_not_found" | "node_unavailable";
            error: string;
            status: number;
            /** @constant */
            type: "error";
        };
        /** @description What a sandbox takes of its host. */
        Usage: {
            /** @description Since it started or last woke. It is 0 while it has no process, and so is its memory. */
            cpu_ms: number;
            /** @description When its last call, stream or connection ended. While one is open, this is now. */
            last_used_unix: number;
            /** @description The host memory that it does not share, which is what `memory_limit_mib` limits. */
            memory_bytes: number;
        };
        Version: {
            /**
             * @description What the daemon's guests run on.
             * @enum {string}
             */
            accel: "kvm" | "emulated";
            api: string;
            /** @description What it offers beyond the first release, such as `idempotency`. */
            features?: string[];
            version: string;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type BranchMode = components['schemas']['BranchMode'];
export type BranchOptions = components['schemas']['BranchOptions'];
export type BuildEvent = components['schemas']['BuildEvent'];
export type ConnectionInfo = components['schemas']['ConnectionInfo'];
export type EvalResult = components['schemas']['EvalResult'];
export type ExecOptions = components['schemas']['ExecOptions'];
export type ExecResult = components['schemas']['ExecResult'];
export type FileChange = components['schemas']['FileChange'];
export type FileInfo = components['schemas']['FileInfo'];
export type JobInfo = components['schemas']['JobInfo'];
export type JobOutput = components['schemas']['JobOutput'];
export type Mount = components['schemas']['Mount'];
export type Network = components['schemas']['Network'];
export type NodeInfo = components['schemas']['NodeInfo'];
export type PingResult = components['schemas']['PingResult'];
export type SandboxEvent = components['schemas']['SandboxEvent'];
export type SandboxInfo = components['schemas']['SandboxInfo'];
export type SandboxStatus = components['schemas']['SandboxStatus'];
export type SecretInfo = components['schemas']['SecretInfo'];
export type SessionInfo = components['schemas']['SessionInfo'];
export type SnapshotInfo = components['schemas']['SnapshotInfo'];
export type SpawnOptions = components['schemas']['SpawnOptions'];
export type StreamNotice = components['schemas']['StreamNotice'];
export type Usage = components['schemas']['Usage'];
export type Version = components['schemas']['Version'];
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
