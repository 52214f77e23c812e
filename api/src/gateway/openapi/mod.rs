//! The list of routes, and the OpenAPI document that is made of it and of [`crate::types`].
//!
//! The router serves only what is listed, so no route can be missing from the document.

mod operation;
mod operations;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use serde_json::{Value, json};

use self::operation::{Operation, Schemas};
use crate::types::{StartRequest, StreamCommand, StreamNotice};

static OPERATIONS: LazyLock<Vec<Operation>> = LazyLock::new(operations::all);

/// The methods that a path takes. There are none if there is no such route.
pub fn methods(segments: &[&str]) -> Vec<&'static str> {
    let matching = OPERATIONS.iter().filter(|operation| {
        let parts = operation.path.split('/').skip(1);
        parts.clone().count() == segments.len()
            && parts.zip(segments).all(|(part, segment)| part == *segment || part.starts_with('{'))
    });
    matching.map(|operation| operation.method).collect()
}

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    let (mut schemas, mut paths) = (Schemas::new(), json!({}));
    for operation in OPERATIONS.iter() {
        paths[operation.path][operation.method.to_lowercase()] = operation.describe(&mut schemas);
    }
    // OpenAPI has no place for the messages of a WebSocket, so only a description names these.
    schemas.request::<StartRequest>();
    schemas.request::<StreamCommand>();
    schemas.reply::<StreamNotice>();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Offshoot",
            "summary": "fork() for microVMs",
            "version": env!("CARGO_PKG_VERSION"),
            "license": { "name": "Apache-2.0", "identifier": "Apache-2.0" },
        },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "schemas": schemas.finish(),
        },
    })
});
