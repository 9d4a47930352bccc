//! The extender protocol on the wire.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::fixture::{self, NODES, binding, by_name, pod, preemption, usual_request, victim};
use crate::server::{Server, assert_refused};
use support::api::uid_of;
use support::http::Reply;
use support::workload::Pod;

fn keys(object: &Value) -> Vec<&str> {
    let mut keys: Vec<_> = object.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    keys.sort_unstable();
    keys
}

/// Respells the protocol's own keys. Those of Kubernetes objects, and node names, are not the protocol's.
fn respelled(request: &Value, spell: fn(&str) -> String) -> Value {
    match request {
        Value::Array(items) => items.iter().map(|item| respelled(item, spell)).collect(),
        Value::Object(fields) if !fields.contains_key("metadata") => {
            let key = |key: &str| if NODES.contains(&key) { key.to_owned() } else { spell(key) };
            fields.iter().map(|(name, value)| (key(name), respelled(value, spell))).collect()
        }
        other => other.clone(),
    }
}

#[test]
fn filter_keeps_the_order_of_names_and_refuses_the_rest_as_unresolvable() {
    let reply = Server::start().ask("/filter", &by_name(&pod("first"), &["snug", "unheard-of", "full", "roomy"]));
    assert_eq!(reply["NodeNames"], json!(["snug", "roomy"]));
    assert_eq!(keys(&reply["FailedAndUnresolvableNodes"]), ["full", "unheard-of"]);
    assert!(reply["FailedAndUnresolvableNodes"]["full"].as_str().unwrap().contains("10Gi"), "{reply}");
    // Either of these would make the scheduler do the wrong thing with a refusal.
    assert!(keys(&reply["FailedNodes"]).is_empty(), "{reply}");
    assert_eq!(reply["Error"].as_str().unwrap_or_default(), "");
}

#[test]
fn filter_returns_an_empty_list_when_nothing_fits() {
    let server = Server::start();
    assert_eq!(server.ask("/filter", &by_name(&pod("first"), &["full"]))["NodeNames"], json!([]));
    assert_eq!(server.ask("/filter", &by_name(&pod("first"), &[]))["NodeNames"], json!([]));
}

#[test]
fn whole_nodes_come_back_byte_for_byte() {
    #[derive(Deserialize)]
    struct Filtered {
        #[serde(rename = "Nodes")]
        nodes: NodeList,
    }
    #[derive(Deserialize)]
    struct NodeList {
        items: Vec<Box<RawValue>>,
    }
    // Decoding and encoding again would change the order, the spaces, the escape or the numbers.
    let nodes = NODES.map(|name| {
        format!(r#"{{"future": [1.50, 1e400, 18446744073709551616, "\u003c", null], "metadata":{{"name":"{name}"}}}}"#)
    });
    let (pod, items) = (pod("first"), nodes.join(","));
    let request = format!(r#"{{"Pod":{pod},"Nodes":{{"metadata":{{}},"items":[{items}]}},"NodeNames":null}}"#);

    let server = Server::start();
    let reply = server.as_scheduler().try_post("/filter", request).unwrap();
    assert_eq!(reply.status, 200, "{reply:?}");
    let returned = serde_json::from_str::<Filtered>(&reply.body).unwrap().nodes.items;
    assert_eq!(returned.iter().map(|node| node.get()).collect::<Vec<_>>(), nodes[..2]);
}

#[test]
fn prioritize_scores_names_and_whole_nodes_alike() {
    let server = Server::start();
    let scores = server.ask("/prioritize", &by_name(&pod("first"), &["roomy", "snug"]));
    let score = |host: &str| {
        let entry = scores.as_array().unwrap().iter().find(|entry| entry["Host"] == host).unwrap();
        entry["Score"].as_u64().unwrap()
    };
    assert!(score("roomy") < score("snug") && score("snug") <= 10, "{scores}");
    let nodes = json!({"items": [fixture::node("roomy", 100), fixture::node("snug", 15)]});
    assert_eq!(server.ask("/prioritize", &json!({"Pod": pod("first"), "Nodes": nodes})), scores);
    server.assert_unchanged();
}

#[test]
fn the_scheduler_is_spared_a_long_list_of_equal_scores() {
    let server = Server::start();
    let scored = |nodes: &[&str]| server.ask("/prioritize", &by_name(&pod("first"), nodes)).as_array().unwrap().len();
    assert_eq!(scored(&["roomy"; 99]), 99);
    assert_eq!(scored(&["roomy"; 100]), 0);
    assert_eq!(scored(&[&["roomy"; 101][..], &["snug"]].concat()), 102);
}

#[test]
fn a_pod_without_claims_passes_everywhere_and_is_not_scored() {
    let server = Server::start();
    let request = by_name(&fixture::pod_without_claims(), &["full", "unheard-of"]);
    assert_eq!(server.ask("/filter", &request)["NodeNames"], json!(["full", "unheard-of"]));
    assert_eq!(server.ask("/prioritize", &request), json!([]));
    server.assert_unchanged();
}

#[test]
fn preempt_reads_both_victim_forms_and_keeps_only_useful_candidates() {
    let server = Server::start();
    let mut stranger = Pod::new("stranger").manifest;
    stranger["metadata"]["uid"] = "00000000-0000-4000-8000-000000000001".into();
    let candidates = |form: fn(&Value) -> Value| {
        json!({
            "roomy": {"Pods": [form(&victim()), form(&stranger)], "NumPDBViolations": 1},
            "snug": {"Pods": [], "NumPDBViolations": 0},
            "full": {"Pods": [form(&stranger)], "NumPDBViolations": 0},
        })
    };
    let by_uid = candidates(|pod| json!({"UID": uid_of(pod)}));
    for (key, victims) in [("NodeNameToMetaVictims", by_uid.clone()), ("NodeNameToVictims", candidates(Value::clone))] {
        let reply = server.ask("/preempt", &json!({"Pod": pod("first"), key: victims}));
        assert_eq!(reply["NodeNameToMetaVictims"], json!({"roomy": by_uid["roomy"]}), "{key}");
    }
}

#[test]
fn bind_checks_the_uid_and_is_safe_to_repeat() {
    let server = Server::start();
    let error_of = |request: &Value| server.ask("/bind", request)["Error"].as_str().unwrap_or_default().to_owned();
    let with = |key: &str, value: &str| {
        let mut request = binding();
        request[key] = value.into();
        request
    };
    assert_ne!(error_of(&with("PodUID", uid_of(&pod("second")))), "");
    server.assert_unchanged();
    assert_eq!([error_of(&binding()), error_of(&binding())], ["", ""]);
    assert_ne!(error_of(&with("Node", "snug")), "");
    assert_eq!(server.nodes_with_claims(), ["roomy"]);
}

#[test]
fn keys_are_read_in_any_letter_case() {
    let server = Server::start();
    let whole_nodes = json!({"Pod": pod("first"), "Nodes": {"Items": [fixture::node("roomy", 100)]}});
    let whole_victims = json!({"Pod": pod("first"), "NodeNameToVictims": {"roomy": {"Pods": [victim()]}}});
    let requests = [
        ("/preempt", preemption()),
        ("/preempt", whole_victims),
        ("/filter", usual_request()),
        ("/filter", whole_nodes),
        ("/prioritize", usual_request()),
        ("/bind", binding()),
    ];
    for (path, request) in requests {
        let replies = [str::to_lowercase, str::to_uppercase].map(|spell| server.ask(path, &respelled(&request, spell)));
        let expected = server.ask(path, &request);
        assert!(path == "/bind" || expected.to_string().contains("roomy"), "{path}: {expected}");
        assert_eq!(replies, [expected.clone(), expected], "{path}");
    }
}

#[test]
fn null_means_absent_and_unknown_keys_are_ignored() {
    let server = Server::start();
    let mut request = usual_request();
    request["FromTheFuture"] = json!({"NodeNames": ["full"]});
    for key in ["creationTimestamp", "deletionTimestamp", "labels", "annotations", "ownerReferences"] {
        request["Pod"]["metadata"][key] = Value::Null;
    }
    for key in ["containers", "affinity", "tolerations", "topologySpreadConstraints", "nodeSelector", "priority"] {
        request["Pod"]["spec"][key] = Value::Null;
    }
    request["Pod"]["status"] = Value::Null;
    assert_eq!(server.ask("/filter", &request)["NodeNames"], json!(["roomy", "snug"]));

    let no_nodes = json!({"Pod": pod("first"), "Nodes": {"metadata": {}, "items": null}, "NodeNames": null});
    assert_eq!(server.ask("/filter", &no_nodes)["Nodes"]["items"], json!([]));
    let no_victims = json!({"Pod": pod("first"), "NodeNameToMetaVictims": {"roomy": {"Pods": null}, "snug": null}});
    assert_eq!(server.ask("/preempt", &no_victims)["NodeNameToMetaVictims"], json!({}));
}

#[test]
fn any_content_type_is_read_as_json() {
    let server = Server::start();
    let caller = server.as_scheduler();
    for content_type in ["application/json", "application/x-www-form-urlencoded", "text/plain; charset=utf-8"] {
        let request = caller.agent.post(format!("{}/filter", caller.root)).content_type(content_type);
        let response = request.send(format!("{:#}\n", usual_request())).unwrap();
        assert_eq!(response.headers()["content-type"], "application/json");
        assert_eq!(Reply::read(Ok(response)).unwrap().json()["NodeNames"], json!(["roomy", "snug"]), "{content_type}");
    }
}

#[test]
fn a_malformed_request_is_told_why_and_changes_nothing() {
    let with = |mut request: Value, pointer: &str, value: Value| {
        *request.pointer_mut(pointer).unwrap() = value;
        request.to_string().into_bytes()
    };
    let whole = usual_request().to_string().into_bytes();
    let nameless = json!({"Pod": pod("first"), "Nodes": {"items": [fixture::node("roomy", 100), {"metadata": {}}]}});
    let mut cases = vec![
        ("/preempt", with(preemption(), "/Pod", Value::Null), "Pod"),
        ("/preempt", with(preemption(), "/NodeNameToMetaVictims", json!(["roomy"])), "NodeNameToMetaVictims"),
        ("/preempt", with(preemption(), "/NodeNameToMetaVictims/roomy/Pods", json!(7)), "Pods"),
        ("/bind", with(binding(), "/Node", Value::Null), "Node"),
        ("/bind", with(binding(), "/Node", json!("")), "Node"),
        ("/bind", with(binding(), "/PodUID", Value::Null), "PodUID"),
        ("/bind", with(binding(), "/PodName", json!(7)), "PodName"),
        ("/bind", with(binding(), "/PodName", json!("second/../first")), "PodName"),
        ("/bind", format!("{} and more", binding()).into_bytes(), "trailing"),
    ];
    for path in ["/filter", "/prioritize"] {
        cases.extend([
            (path, Vec::new(), "empty"),
            (path, b"pod=first".to_vec(), "line 1 column 1"),
            (path, whole[..whole.len() - 1].to_vec(), "EOF"),
            (path, [&whole[..], b"{}"].concat(), "trailing"),
            (path, [&whole[..whole.len() - 3], b"\xff\"]}"].concat(), "UTF-8"),
            (path, b"[]".to_vec(), "sequence"),
            (path, with(usual_request(), "/Pod", Value::Null), "Pod"),
            (path, with(usual_request(), "/Pod/spec/volumes", json!("data")), "volumes"),
            (path, with(usual_request(), "/NodeNames", Value::Null), "NodeNames"),
            (path, with(usual_request(), "/NodeNames", json!("roomy")), "NodeNames"),
            (path, with(usual_request(), "/NodeNames/1", json!(7)), "NodeNames"),
            (path, nameless.to_string().into_bytes(), "name"),
        ]);
    }
    let server = Server::start();
    for (path, body, cause) in cases {
        assert_refused(&server.as_scheduler().try_post(path, body).unwrap(), 400, cause);
    }
    server.assert_unchanged();
    server.assert_still_filters();
}

#[test]
fn a_malformed_request_leaves_the_pods_offer_open() {
    let server = Server::start();
    server.assert_still_filters();
    let malformed = json!({"Pod": pod("first"), "NodeNames": ["roomy", 7]});
    assert_refused(&server.as_scheduler().post("/filter", &malformed), 400, "NodeNames");
    assert_eq!(server.ask("/filter", &by_name(&pod("second"), &NODES))["NodeNames"], json!(["roomy"]));
}

#[test]
fn a_wrong_path_or_method_gets_a_json_error() {
    let server = Server::start();
    assert_refused(&server.as_scheduler().post("/filters", &usual_request()), 404, "/filter");
    assert_refused(&server.as_scheduler().get("/filter"), 405, "POST");
}
