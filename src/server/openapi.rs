//! Describes `/v1`, from the types that it serves.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use crate::answers::{config, damage, doctor, drain, explain, fit, plan, pools, report};

struct Route {
    path: &'static str,
    summary: &'static str,
    /// What a POST takes. Without one it is a GET.
    body: Option<&'static str>,
    query: Option<fn(&mut SchemaGenerator) -> Schema>,
    answer: fn(&mut SchemaGenerator) -> Schema,
}

const fn route<Answer: JsonSchema>(path: &'static str, summary: &'static str) -> Route {
    Route { path, summary, body: None, query: None, answer: SchemaGenerator::subschema_for::<Answer> }
}

const fn with_query<Query: JsonSchema>(route: Route) -> Route {
    Route { query: Some(Query::json_schema), ..route }
}

type AnyObject = Map<String, Value>;

const ROUTES: [Route; 11] = [
    route::<AnyObject>("/v1", "This index"),
    route::<AnyObject>("/v1/openapi.json", "The OpenAPI document"),
    route::<explain::Explanation>("/v1/explain/{namespace}/{pod}", "Why a pod waits, or why it is where it is"),
    with_query::<pools::Pools>(route::<pools::PoolList>("/v1/pools", "Each pool's size and what is left of it")),
    with_query::<fit::Fit>(route::<fit::Fitting>("/v1/fit", "Whether new volumes would fit, and where")),
    with_query::<damage::Allowances>(route::<drain::Drain>(
        "/v1/drain-check/{node}",
        "What is tied to a node, and whether it could be rebuilt elsewhere",
    )),
    Route {
        body: Some("Manifests to apply, as YAML or JSON. It may be empty."),
        ..with_query::<plan::Plan>(route::<plan::Outlook>("/v1/plan", "What a change would do"))
    },
    with_query::<doctor::Doctor>(route::<doctor::Diagnosis>("/v1/doctor", "Each problem in the cluster, with its fix")),
    with_query::<config::Config>(route::<config::Understanding>("/v1/config", "How each StorageClass was understood")),
    route::<report::Overview>("/v1/report", "What the page at /report shows"),
    route::<AnyObject>("/v1/snapshot", "A dump for --from, fit for a bug report"),
];

impl Route {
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
            let (description, items) = (schema.get("description"), schema.get("items"));
            let schema = items.map_or_else(|| json!({"type": kind}), |items| json!({"type": kind, "items": items}));
            parameters.push(json!({"name": name, "in": "query", "required": is_required(name), "description": description, "schema": schema}));
        }
        parameters
    }
}

pub fn index() -> Value {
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
    json!({"version": env!("CARGO_PKG_VERSION"), "routes": ROUTES.iter().map(describe).collect::<Vec<_>>()})
}

pub fn document() -> Value {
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
    let paths: AnyObject = ROUTES.iter().map(describe).collect();
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Berth", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": generator.take_definitions(true)},
    })
}
