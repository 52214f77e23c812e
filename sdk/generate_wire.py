"""Writes wire.py and wire.ts, the SDKs' types, from the daemon's OpenAPI document.

Its argument is the `offshoot` program. With --check, it changes nothing, and fails if a file is out
of date. It needs what both SDKs' install-tools install.

The generators are given only the schemas that the SDKs use, under the names that the SDKs export.
"""

import argparse
import copy
import json
import subprocess
import sys
from pathlib import Path

SDK = Path(__file__).parent
HEADER = "Generated from the OpenAPI document by sdk/generate_wire.py. Do not edit."

# A schema's name in the document, and its name in an SDK. TypeScript's names are forkd's.
SHARED_NAMES = {
    "Connection": "ConnectionInfo",
    "Event": "SandboxEvent",
    "FileChange": "FileChange",
    "FileInfo": "FileInfo",
    "Job": "JobInfo",
    "JobOutput": "JobOutput",
    "Mount": "Mount",
    "Network": "Network",
    "Node": "NodeInfo",
    "Sandbox": "SandboxInfo",
    "Secret": "SecretInfo",
    "Session": "SessionInfo",
    "Snapshot": "SnapshotInfo",
    "Usage": "Usage",
    "Version": "Version",
}
PYTHON_NAMES = SHARED_NAMES | {
    "EvalReply": "EvalReply",
    "ExecReply": "ExecReply",
    "OutputPiece": "OutputPiece",
    "Pong": "Pong",
    "SpawnRequest": "SpawnOptions",
    "UpdateRequest": "UpdateOptions",
}
TYPESCRIPT_NAMES = SHARED_NAMES | {
    "BranchRequest": "BranchOptions",
    "BuildEvent": "BuildEvent",
    "EvalReply": "EvalResult",
    "ExecReply": "ExecResult",
    "ExecRequest": "ExecOptions",
    "Pong": "PingResult",
    "SpawnRequest": "SpawnOptions",
    "StreamNotice": "StreamNotice",
}
# The fields whose choices get a name of their own.
NAMED_CHOICES = {"BranchMode": ("BranchRequest", "mode"), "SandboxStatus": ("Sandbox", "status")}
# The document has these in every reply, but a request or an older daemon may leave them out.
OPTIONAL_FIELDS = {
    "Mount": ["read_only"],
    "Network": ["egress"],
    "Sandbox": ["parent_id", "expires_at_unix", "idle_suspend_secs"],
    "Version": ["features"],
}
# Python's methods take these fields of a spawn as parameters of their own.
SPAWN_PARAMETERS = [
    *["snapshot_tag", "n", "memory_limit_mib"],
    *["per_child_netns", "prewarm", "live_fork", "hugepages"],
]
# The package also runs on Python 3.9, which the generator does not target.
BACKPORTS = {"TypeAlias": "typing_extensions", "TypedDict": "typing_extensions"}


def reference(name):
    return {"$ref": f"#/components/schemas/{name}"}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def remove_null(schema):
    if "anyOf" in schema:
        [choice] = [it for it in schema.pop("anyOf") if it != {"type": "null"}]
        schema.update(choice)
    if isinstance(schema.get("type"), list):
        [schema["type"]] = [it for it in schema["type"] if it != "null"]
    if "enum" in schema:
        schema["enum"] = [it for it in schema["enum"] if it is not None]


def adapt(schemas):
    """Makes the changes that both SDKs need."""
    for schema in schemas.values():
        for name, field in schema.get("properties", {}).items():
            # A default would make a generator treat the field as always present.
            field.pop("default", None)
            # A field that can be left out is left out, and is never sent as null.
            if name not in schema.get("required", []):
                remove_null(field)
    for owner, names in OPTIONAL_FIELDS.items():
        schemas[owner]["required"] = [it for it in schemas[owner]["required"] if it not in names]
    # These are null only from other servers of this API.
    remove_null(schemas["Network"]["properties"]["egress"])
    schemas["Version"]["properties"]["accel"] = reference("Accel")

    # The document spells these out in a request, where the SDKs use the types of a reply.
    spawn = schemas["SpawnRequest"]["properties"]
    spawn["network"] = reference("Network")
    spawn["mounts"]["items"] = reference("Mount")
    for name, (owner, field) in NAMED_CHOICES.items():
        fields = schemas[owner]["properties"]
        schemas[name] = {"type": "string", "enum": fields[field]["enum"]}
        fields[field] = reference(name)


def select(schemas, names):
    """Returns a document of the named schemas. Any other that they refer to is put in place."""
    names = names | {name: name for name in NAMED_CHOICES}

    def resolve(node):
        if isinstance(node, list):
            return [resolve(item) for item in node]
        if not isinstance(node, dict):
            return node
        resolved = {key: resolve(value) for key, value in node.items() if key != "$ref"}
        if isinstance(node.get("format"), str):
            # Neither language has a type for each width of integer.
            del resolved["format"]
        if "$ref" not in node:
            return resolved
        target = node["$ref"].rpartition("/")[2]
        return (
            reference(names[target]) if target in names else resolve(schemas[target])
        ) | resolved

    chosen = {names[name]: resolve(schemas[name]) for name in sorted(names, key=names.get)}
    info = {"title": "Offshoot", "version": "1"}
    return json.dumps({"openapi": "3.1.0", "info": info, "components": {"schemas": chosen}})


def run(command, text=""):
    return subprocess.check_output(command, input=text, text=True)


def python_types(schemas, target):
    for name in SPAWN_PARAMETERS:
        del schemas["SpawnRequest"]["properties"][name]
    schemas["SpawnRequest"]["description"] = "What a spawn or a fork takes as keywords."
    schemas["UpdateRequest"]["description"] = "What an update takes as keywords."
    # These are keywords, which take None and any mapping.
    for owner in "SpawnRequest", "UpdateRequest":
        fields = schemas[owner]["properties"]
        for name, field in fields.items():
            about = {"description": field.pop("description")} if "description" in field else {}
            fields[name] = nullable(field) | about
            if field.get("additionalProperties") == {"type": "string"}:
                fields[name]["x-python-type"] = "Optional[Mapping[str, str]]"

    generator = [sys.executable, "-m", "datamodel_code_generator", "--input-file-type=openapi"]
    options = [
        "--output-model-type=typing.TypedDict",
        "--target-python-version=3.10",
        "--enum-field-as-literal=all",
        "--no-use-union-operator",
        "--disable-future-imports",
        "--use-schema-description",
        "--use-field-description",
        "--no-formatters",
        f"--import-overrides={json.dumps(BACKPORTS)}",
        f"--custom-file-header=# {HEADER}",
    ]
    text = run([*generator, *options], select(schemas, PYTHON_NAMES))
    ruff = [sys.executable, "-m", "ruff"]
    text = run([*ruff, "check", "--quiet", "--fix-only", "--stdin-filename", target], text)
    return run([*ruff, "format", "--quiet", "--stdin-filename", target], text)


def typescript_types(schemas, _target):
    schemas["SpawnRequest"]["required"] = ["snapshot_tag"]
    schemas["Pong"]["additionalProperties"] = True
    # This is the older spelling of the mode `live`, which the SDK does not send.
    del schemas["BranchRequest"]["properties"]["live"]

    generator = SDK / "typescript" / "node_modules" / ".bin" / "openapi-typescript"
    options = ["--root-types", "--root-types-no-schema-prefix"]
    text = run([generator, *options], select(schemas, TYPESCRIPT_NAMES))
    return f"// {HEADER}\n\n{text[text.index('export ') :]}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--check", action="store_true")
    arguments = parser.parse_args()
    schemas = json.loads(run([arguments.program, "openapi"]))["components"]["schemas"]
    adapt(schemas)
    for generate, target in [
        (python_types, SDK / "python" / "src" / "offshoot" / "wire.py"),
        (typescript_types, SDK / "typescript" / "src" / "wire.ts"),
    ]:
        text = generate(copy.deepcopy(schemas), target)
        if not arguments.check:
            target.write_text(text)
        elif target.read_text() != text:
            sys.exit(
                f"{target} is out of date; run {sys.executable} {__file__} {arguments.program}"
            )


if __name__ == "__main__":
    main()
