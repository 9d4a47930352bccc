//! The index and the OpenAPI document describe the routes that are really served.

use itertools::Itertools;
use serde_json::Value;

use crate::run::{KAFKA, TROUBLED, read};
use crate::served::Served;

/// A value for every parameter that the document may name.
fn sample(parameter: &Value) -> &'static str {
    match parameter["name"].as_str().unwrap() {
        "namespace" => "default",
        "pod" => "db-2",
        "node" => "a1",
        "claims" | "allow-data-loss" | "allow-degraded" => "true",
        "class" => "ssd",
        "size" => "150Gi",
        "replicas" => "2",
        "apart" => "zone",
        "scheduler" => "other",
        "ignore" => "NoFigure",
        "lose" => "a2",
        "lose-any" => "zone",
        "add" => "1:a1",
        "grow" | "min-usage" => "10",
        "sort" => "usage",
        "zone" => "a",
        other => panic!("no sample of {other}"),
    }
}

fn url<'a>(path: &str, parameters: impl Iterator<Item = &'a Value>) -> String {
    let (mut path, mut query) = (path.to_owned(), Vec::new());
    for parameter in parameters {
        let (name, value) = (parameter["name"].as_str().unwrap(), sample(parameter));
        match parameter["in"] == "path" {
            true => path = path.replace(&format!("{{{name}}}"), value),
            false => query.push(format!("{name}={value}")),
        }
    }
    format!("{path}?{}", query.join("&"))
}

/// Checks the keywords that the document uses. Unlike a validator, it also refuses fields that are not described.
fn conforms(value: &Value, schema: &Value, document: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        return conforms(value, document.pointer(reference.trim_start_matches('#')).unwrap(), document);
    }
    if let Some(choices) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return choices.iter().any(|choice| conforms(value, choice, document));
    }
    let is =
        |kind: &str| schema["type"] == kind || schema["type"].as_array().is_some_and(|it| it.contains(&kind.into()));
    match value {
        _ if *schema == true => true,
        Value::Null => is("null"),
        Value::Bool(_) => is("boolean"),
        Value::Number(_) => is("integer"),
        Value::String(_) => is("string") && schema.get("const").is_none_or(|only| only == value),
        Value::Array(items) => is("array") && items.iter().all(|item| conforms(item, &schema["items"], document)),
        Value::Object(fields) => {
            let of_field = |key: &str| schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
            let mut required = schema["required"].as_array().into_iter().flatten();
            is("object")
                && required.all(|key| fields.contains_key(key.as_str().unwrap()))
                && fields.iter().all(|(key, field)| conforms(field, of_field(key), document))
        }
    }
}

#[test]
fn every_described_route_answers_as_described() {
    let served = Served::start(TROUBLED);
    let document = served.get("/v1/openapi.json").json();
    for (path, item) in document["paths"].as_object().unwrap() {
        let (method, operation) = item.as_object().unwrap().iter().exactly_one().unwrap();
        let parameters = operation["parameters"].as_array().unwrap();
        let check = |url: String, status, response: &str| {
            let reply = if method == "post" { served.post(&url, &read(KAFKA)) } else { served.get(&url) };
            assert_eq!(reply.status, status, "{url}: {reply:?}");
            let schema = &operation["responses"][response]["content"]["application/json"]["schema"];
            assert!(conforms(&reply.json(), schema, &document), "{url}: {} is not {schema}", reply.body);
        };
        check(url(path, parameters.iter()), 200, "200");
        for left_out in parameters.iter().filter(|it| it["in"] == "query") {
            let url = url(path, parameters.iter().filter(|it| *it != left_out));
            if left_out["required"] == true { check(url, 400, "default") } else { check(url, 200, "200") }
        }
    }
}

#[test]
fn the_index_and_the_document_name_the_same_routes() {
    let served = Served::start(TROUBLED);
    let (index, document) = (served.get("/v1").json(), served.get("/v1/openapi.json").json());
    let indexed = index["routes"].as_array().unwrap().iter().map(|route| route["path"].as_str().unwrap());
    let documented = document["paths"].as_object().unwrap().keys().sorted().collect_vec();
    assert_eq!(indexed.sorted().collect_vec(), documented);
    assert!(documented.iter().any(|path| *path == "/v1/plan"), "{documented:?}");
}
