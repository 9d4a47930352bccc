//! Describes `/v1`, from the types that it serves.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

pub type AnyObject = Map<String, Value>;

/// The description of one route, with the schemas of its query and its answer.
pub struct Route {
    pub path: &'static str,
    summary: &'static str,
    /// What a POST takes. Without one it is a GET.
    body: Option<&'static str>,
    query: Option<fn(&mut SchemaGenerator) -> Schema>,
    answer: fn(&mut SchemaGenerator) -> Schema,
}

impl Route {
    pub fn new<Answer: JsonSchema>(path: &'static str, summary: &'static str) -> Self {
        Self { path, summary, body: None, query: None, answer: SchemaGenerator::subschema_for::<Answer> }
    }

    pub fn with_query<Query: JsonSchema>(self) -> Self {
        Self { query: Some(Query::json_schema), ..self }
    }

    pub fn with_body(self, description: &'static str) -> Self {
        Self { body: Some(description), ..self }
    }

    fn method(&self) -> &'static str {
        if self.body.is_some() { "post" } else { "get" }
    }

    fn parameters(&self, generator: &mut SchemaGenerator) -> Vec<Value> {
        let in_path = self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        let Some(query) = self.query.map(|schema| schema(generator)) else { return parameters };
        let is_required = |name: &str| {
            query.get("required").and_then(Value::as_array).is_some_and(|all| all.iter().any(|it| it == name))
        };
        for (name, schema) in query.get("properties").and_then(Value::as_object).into_iter().flatten() {
            // A query has no null: an optional parameter is left out.
            let kind = schema.get("type").map(|kind| kind.get(0).unwrap_or(kind));
            let description = schema.get("description");
            let items = schema.get("items");
            let schema = items.map_or_else(|| json!({"type": kind}), |items| json!({"type": kind, "items": items}));
            parameters.push(json!({"name": name, "in": "query", "required": is_required(name), "description": description, "schema": schema}));
        }
        parameters
    }
}

/// The answer to `GET /v1`: each route, with the names of its query parameters.
pub fn index(routes: &[Route]) -> Value {
    let mut generator = SchemaGenerator::default();
    let describe = |route: &Route| {
        let parameters = route.parameters(&mut generator);
        let query: Vec<_> = parameters
            .iter()
            .filter(|it| it.get("in").is_some_and(|place| place == "query"))
            .filter_map(|it| it.get("name"))
            .collect();
        json!({"path": route.path, "method": route.method().to_uppercase(), "query": query, "summary": route.summary})
    };
    json!({"version": env!("CARGO_PKG_VERSION"), "routes": routes.iter().map(describe).collect::<Vec<_>>()})
}

/// The OpenAPI document.
pub fn document(routes: &[Route]) -> Value {
    let mut generator =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let content = |schema: Value| json!({"application/json": {"schema": schema}});
    let error = json!({"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}});
    let describe = |route: &Route| {
        let responses = json!({
            "200": {"description": "The answer, whether it is yes or no", "content": content((route.answer)(&mut generator).into())},
            "default": {"description": "400 for a bad question, 404 for an unknown name, 503 while the view is stale", "content": content(error.clone())},
        });
        let body = route
            .body
            .map(|it| json!({"description": it, "content": {"application/yaml": {"schema": {"type": "string"}}}}));
        let fields = [
            ("summary", route.summary.into()),
            ("parameters", route.parameters(&mut generator).into()),
            ("responses", responses),
        ];
        let operation = fields.into_iter().chain(body.map(|body| ("requestBody", body)));
        (route.path.to_owned(), json!({route.method(): Value::from_iter(operation)}))
    };
    let paths: AnyObject = routes.iter().map(describe).collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Berth", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": generator.take_definitions(true)},
    })
}
