//! One method on one path, and how OpenAPI describes it.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::types::{Problem, TAG_PATTERN};
use crate::v1::HEALTH_PATH;

const JSON: &str = "application/json";
const SCHEMAS: &str = "/components/schemas";
const ERRORS: [(u16, &str); 12] = [
    (400, "The body is not JSON, or a value is wrong"),
    (401, "The token is missing or wrong"),
    (
        403,
        "The request comes from a web page, a tenant may not do this, or `as_user` lacks the right",
    ),
    (404, "Something that it names does not exist"),
    (408, "The body has stalled"),
    (409, "The name is taken, or the state of a sandbox or snapshot does not allow this"),
    (413, "The body is larger than 2 MiB, or for an exec than 24 MiB"),
    (415, "The body is not labelled as JSON"),
    (422, "A field is missing or has the wrong type, or an image could not be built"),
    (429, "The tenant would pass a quota"),
    (500, "The host or a guest failed"),
    (503, "The daemon is at a cap or is shutting down, or a node does not answer"),
];

/// A field that a request may leave out is often always in a reply, so each has its own generator.
pub struct Schemas {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
    named: Map<String, Value>,
}

impl Schemas {
    pub fn new() -> Self {
        let mut replies = SchemaSettings::draft2020_12().for_serialize();
        replies.definitions_path = SCHEMAS.into();
        // Inlined, a type that is in both does not take the reply's name.
        let mut requests = SchemaSettings::draft2020_12();
        requests.inline_subschemas = true;
        Self { requests: requests.into(), replies: replies.into(), named: Map::new() }
    }

    fn inline<T: JsonSchema>(&mut self) -> Value {
        let mut schema = self.requests.subschema_for::<T>();
        schemars::transform::Transform::transform(&mut RecursiveTransform(bound), &mut schema);
        schema.into()
    }

    pub fn request<T: JsonSchema>(&mut self) -> Value {
        let (name, schema) = (T::schema_name(), self.inline::<T>());
        self.named.insert(name.to_string(), schema);
        json!({ "$ref": format!("#{SCHEMAS}/{name}") })
    }

    pub fn reply<T: JsonSchema>(&mut self) -> Value {
        self.replies.subschema_for::<T>().into()
    }

    pub fn finish(mut self) -> Map<String, Value> {
        self.named.extend(self.replies.take_definitions(true));
        self.named
    }
}

/// schemars gives the wider integers only a format, which validators do not know.
fn bound(schema: &mut Schema) {
    let (least, most) = match schema.get("format").and_then(Value::as_str) {
        Some("int32") => (i32::MIN, i32::MAX as u64),
        Some("uint32") => (0, u32::MAX.into()),
        Some("uint64") => (0, u64::MAX),
        _ => return,
    };
    let keywords = schema.ensure_object();
    keywords.entry("minimum").or_insert(least.into());
    keywords.entry("maximum").or_insert(most.into());
}

type Source = fn(&mut Schemas) -> Value;
/// A media type, and the schema of what has it.
type Content = (&'static str, Source);

pub struct Operation {
    pub method: &'static str,
    pub path: &'static str,
    /// Whether it is left out of the document, as no part of the API.
    pub is_hidden: bool,
    pub id: &'static str,
    summary: &'static str,
    query: Option<(Source, &'static [&'static str])>,
    /// The name and the meaning of a header that it may be sent.
    header: Option<(&'static str, &'static str)>,
    body: Option<Content>,
    required: Option<&'static str>,
    replies: Vec<(u16, &'static str, Option<Content>)>,
}

/// `route` is a method and a path.
pub fn operation(route: &'static str, id: &'static str, summary: &'static str) -> Operation {
    let (method, path) = route.split_once(' ').expect("a route has a method");
    Operation {
        method,
        path,
        id,
        summary,
        is_hidden: false,
        query: None,
        header: None,
        body: None,
        required: None,
        replies: Vec::new(),
    }
}

impl Operation {
    /// It takes these fields of `T` in its query.
    pub fn query<T: JsonSchema>(self, fields: &'static [&'static str]) -> Self {
        Self { query: Some((Schemas::inline::<T>, fields)), ..self }
    }

    pub fn header(self, name: &'static str, meaning: &'static str) -> Self {
        Self { header: Some((name, meaning)), ..self }
    }

    pub fn hidden(self) -> Self {
        Self { is_hidden: true, ..self }
    }

    pub fn takes<T: JsonSchema>(self) -> Self {
        Self { body: Some((JSON, Schemas::request::<T>)), ..self }
    }

    pub fn takes_bytes(self, kind: &'static str) -> Self {
        Self { body: Some((kind, bytes)), ..self }
    }

    /// For a field of the body or the query that other routes do without.
    pub fn requires(self, field: &'static str) -> Self {
        Self { required: Some(field), ..self }
    }

    pub fn gives<T: JsonSchema>(mut self, status: u16, what: &'static str) -> Self {
        self.replies.push((status, what, Some((JSON, Schemas::reply::<T>))));
        self
    }

    pub fn gives_bytes(mut self, kind: &'static str, what: &'static str) -> Self {
        self.replies.push((200, what, Some((kind, bytes))));
        self
    }

    pub fn gives_nothing(mut self, status: u16, what: &'static str) -> Self {
        self.replies.push((status, what, None));
        self
    }

    pub fn upgrades(self, messages: &'static str) -> Self {
        self.gives_nothing(101, messages).gives::<Problem>(426, "The request is no WebSocket's")
    }

    pub fn describe(&self, schemas: &mut Schemas) -> Value {
        let mut described = json!({ "operationId": self.id, "summary": self.summary });
        described["parameters"] = self.parameters(schemas).into();
        if let Some((kind, source)) = self.body {
            let mut schema = source(schemas);
            if let Some(field) = self.required {
                let present =
                    json!({ "required": [field], "properties": { field: { "type": "string" } } });
                schema = json!({ "allOf": [schema, present] });
            }
            described["requestBody"] =
                json!({ "required": kind == JSON, "content": { kind: { "schema": schema } } });
        }

        let is_open = self.path == HEALTH_PATH;
        if is_open {
            described["security"] = json!([]);
        }
        let applies = |status| match status {
            401 | 403 | 500 | 503 => !is_open,
            400 => !is_open,
            408 | 413 | 415 | 422 => self.body.is_some(),
            _ => self.body.is_some() || self.path.contains('{'),
        };
        let problem: Content = (JSON, Schemas::reply::<Problem>);
        let errors = ERRORS.into_iter().filter(|(status, _)| applies(*status));
        let errors = errors.map(|(status, cause)| (status, cause, Some(problem)));
        for (status, what, content) in errors.chain(self.replies.iter().copied()) {
            let reply = &mut described["responses"][status.to_string()];
            reply["description"] = what.into();
            if let Some((kind, source)) = content {
                reply["content"][kind]["schema"] = source(schemas);
            }
        }
        described
    }

    fn parameters(&self, schemas: &mut Schemas) -> Vec<Value> {
        let names =
            self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let in_path = names.map(|name| {
            let schema = match name {
                "tag" | "name" => json!({ "type": "string", "pattern": TAG_PATTERN }),
                "secret" => {
                    json!({ "type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]{0,127}$" })
                }
                "port" => json!({ "type": "integer", "minimum": 1, "maximum": u16::MAX }),
                "pid" | "job" => schemas.inline::<u32>(),
                _ => json!({ "type": "string" }),
            };
            json!({ "name": name, "in": "path", "required": true, "schema": schema })
        });
        let mut parameters: Vec<_> = in_path.collect();
        parameters.extend(self.header.map(|(name, meaning)| {
            let schema = json!({ "type": "string" });
            json!({ "name": name, "in": "header", "description": meaning, "schema": schema })
        }));

        let Some((source, fields)) = self.query else { return parameters };
        let query = source(schemas);
        for field in fields {
            let mut schema = query["properties"][field].clone();
            // A query has no null: such a field is left out.
            if let Some(first) = schema["type"].get(0).cloned() {
                schema["type"] = first;
                schema.as_object_mut().map(|keywords| keywords.remove("default"));
            }
            let always =
                query["required"].as_array().is_some_and(|all| all.contains(&json!(field)));
            let required = always || self.required == Some(field);
            parameters.push(
                json!({ "name": field, "in": "query", "required": required, "schema": schema }),
            );
        }
        parameters
    }
}

fn bytes(_: &mut Schemas) -> Value {
    json!({ "type": "string", "format": "binary" })
}
