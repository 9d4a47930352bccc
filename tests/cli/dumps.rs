//! Dumps as people make them.

use std::fs;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::run::{EXAMPLE, assert_has, berth, berth_with_input, from_dump, read};

/// Its answer depends on objects of every kind in the example but its StatefulSet.
const QUESTION: &str = "explain db-1 -o json";

fn expected() -> String {
    berth(&format!("{QUESTION} --from {EXAMPLE}")).exits(0)
}

#[track_caller]
fn assert_reads_as_the_example(dump: impl AsRef<[u8]>) {
    assert_eq!(from_dump(QUESTION, dump).exits(0), expected());
}

/// The example's objects that the question needs, as an independent reader sees them.
fn objects() -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&read(EXAMPLE)).unwrap();
    let all = documents.into_iter().flat_map(|it| it["items"].as_array().cloned().unwrap_or_else(|| vec![it]));
    all.filter(|it| it["kind"] != "StatefulSet").collect()
}

fn by_kind() -> Vec<Vec<Value>> {
    objects().chunk_by(|a, b| a["kind"] == b["kind"]).map(<[_]>::to_vec).collect()
}

/// With the keys in kubectl's order.
fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}})
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// The same text as Windows, PowerShell and web pages hand it over.
fn as_saved(text: &str) -> [Vec<u8>; 6] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.replace('\n', "\r\n").into(),
        format!("\u{feff}{text}").into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        [b"# caf\xe9\n", text.as_bytes()].concat(),
        text.replace(' ', "\u{a0}").into(),
    ]
}

#[test]
fn a_list_in_yaml_or_json() {
    let all = list(&objects());
    assert_reads_as_the_example(yaml(&all));
    assert_reads_as_the_example(format!("{all:#}\n"));
    assert_reads_as_the_example(all["items"].to_string());
}

#[test]
fn several_documents_in_any_order_with_comments_empty_ones_and_other_kinds() {
    let others =
        "---\n# nothing\n---\n---\nkind: ConfigMap\ndata: {a: b}\n---\napiVersion: other.example/v1\nkind: Node\n...\n";
    assert_reads_as_the_example(format!("{others}{}---\n", objects().iter().rev().map(yaml).join("--- # next\n")));
    assert_reads_as_the_example(objects().iter().join("\n"));
}

#[test]
fn lists_appended_to_one_file() {
    let lists: Vec<_> = by_kind().iter().map(|items| list(items)).chain([list(&[])]).collect();
    let as_json = |it: &Value| format!("{it:#}\n");
    assert_reads_as_the_example(lists.iter().map(yaml).join(""));
    assert_reads_as_the_example(lists.iter().map(as_json).join(""));
    assert_reads_as_the_example(lists.iter().zip([yaml, as_json].iter().cycle()).map(|(it, form)| form(it)).join(""));
    assert_reads_as_the_example(lists.iter().map(|it| format!("\u{feff}{}", yaml(it))).join(""));
}

#[test]
fn a_list_appended_to_a_manifest_that_starts_with_its_kind() {
    let (pod, rest) = objects().split_last().map(|(pod, rest)| (pod.clone(), yaml(&list(rest)))).unwrap();
    let body = yaml(&json!({"metadata": pod["metadata"], "spec": pod["spec"]}));
    assert_reads_as_the_example(format!("kind: Pod\n{body}{rest}"));
    assert_reads_as_the_example(format!("kind: Pod\napiVersion: v1\n{body}{rest}"));
}

#[test]
fn typed_lists_whose_items_have_no_kind() {
    let typed = |mut items: Vec<Value>| {
        let (kind, version) = (format!("{}List", items[0]["kind"].as_str().unwrap()), items[0]["apiVersion"].clone());
        for item in &mut items {
            item.as_object_mut().unwrap().retain(|key, _| key != "kind" && key != "apiVersion");
        }
        json!({"kind": kind, "apiVersion": version, "items": items})
    };
    let lists: Vec<_> = by_kind().into_iter().map(typed).collect();
    assert_reads_as_the_example(lists.iter().join("\n"));
    assert_reads_as_the_example(lists.iter().map(yaml).join(""));
}

#[test]
fn a_folder_with_subfolders_and_other_files() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("sub folder")).unwrap();
    let names = ["a.yaml", "b.yml", "sub folder/c.JSON", "sub folder/d.yaml", "e.json"];
    for (name, items) in names.into_iter().zip_eq(by_kind()) {
        fs::write(folder.path().join(name), list(&items).to_string()).unwrap();
    }
    for skipped in ["notes.txt", ".a.yaml"] {
        fs::write(folder.path().join(skipped), "{ broken").unwrap();
    }
    let line = format!("{QUESTION} --from {}", folder.path().display());
    assert_eq!(berth(&line).exits(0), expected());

    fs::write(folder.path().join("sub folder/f.yaml"), "kind: Pod\nmetadata:\n\tname: a\n").unwrap();
    assert_has(&berth(&line).error(), "sub folder/f.yaml: line 3: ");
}

#[test]
fn line_ends_encodings_and_pasted_spaces_change_nothing() {
    as_saved(&read(EXAMPLE)).iter().for_each(assert_reads_as_the_example);
    as_saved(&format!("{:#}\n", list(&objects()))).iter().for_each(assert_reads_as_the_example);

    let clean = berth(&format!("pools --from {EXAMPLE} --config examples/config.yaml")).exits(0);
    assert_has(&clean, "390Gi");
    for config in as_saved(&read("examples/config.yaml")) {
        assert_eq!(berth_with_input(&format!("pools --from {EXAMPLE} --config -"), config).exits(0), clean);
    }
}

#[test]
fn a_broken_file_is_named_with_its_line() {
    let (example, as_json) = (read(EXAMPLE), format!("{:#}\n", list(&objects())));
    let line_of = |text: &str, part: &str| text.split_once(part).unwrap().0.matches('\n').count() + 1;
    for (text, good, broken) in [
        (&example, "  name: pv-archive", "\tname: pv-archive"),
        (&example, "  volumeName: pv-db-0", "  volumeName: pv-db-0: x"),
        (&example, "provisioner: topolvm.io", "provisioner: \0"),
        (&as_json, r#""name": "node-b""#, r#""name": "node-b" "x""#),
    ] {
        let message = from_dump("pools", text.replacen(good, broken, 1)).error();
        assert_has(&message, &format!("standard input: line {}: ", line_of(text, good)));
    }

    let message =
        from_dump("pools", example.replace("capacity: {storage: 450Gi}", "capacity: {storage: 450GB}")).error();
    let start = line_of(&example, "  name: pv-archive") - 3;
    assert_has(&message, &format!("line {start}: in the PersistentVolume that starts here, spec.capacity.storage: "));

    let cut_short = as_json.lines().take(40).join("\n");
    assert_has(&from_dump("pools", cut_short).error(), "line 40: ");
    let table = "NAME     STATUS   AGE\nnode-a   Ready    1d\n";
    assert_has(&from_dump("pools", table).error(), "as from kubectl get -o yaml");
}

#[test]
fn a_lacking_kind_is_named_with_the_line_that_gets_it() {
    let plurals = ["storageclasses", "nodes", "persistentvolumes", "persistentvolumeclaims", "pods"];
    for (plural, left_out) in plurals.into_iter().zip_eq(by_kind()) {
        let rest = yaml(&list(&objects().into_iter().filter(|it| !left_out.contains(it)).collect_vec()));
        let advice = format!("the dump has no {plural}; add them with: kubectl get {plural} -A -o yaml >> FILE");
        assert_has(&from_dump(QUESTION, &rest).error(), &advice);
        assert_reads_as_the_example(rest + &yaml(&list(&left_out)));
    }
    let other_driver = read(EXAMPLE).replace("provisioner: topolvm.io", "provisioner: local.csi.openebs.io");
    assert_has(&from_dump("pools", other_driver).error(), "kubectl get lvmnodes -A");
    assert_has(&from_dump("pools", "").error(), "kubectl get nodes,storageclasses -A");
}

#[test]
fn files_built_to_exhaust_a_parser_are_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 10].join(","));
    let aliases = format!("a0: &a0 [x]\n{}", (1..12).map(level).join(""));
    for text in [aliases, "[".repeat(100_000), "{\"a\":".repeat(100_000)] {
        assert_has(&from_dump("pools", &text).error(), "standard input: line ");
        assert_has(&berth_with_input(&format!("pools --from {EXAMPLE} --config -"), &text).error(), "line ");
    }
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len((1 << 30) + 1).unwrap();
    assert_has(&berth(&format!("pools --from {}", huge.path().display())).error(), "the limit is 1Gi");
}

/// A class as kubectl writes it, which may use only this node.
fn sorted_class(name: &str, node: &str, stamped: bool) -> String {
    let version = if stamped { "\n  resourceVersion: \"7\"" } else { "" };
    format!(
        "{}apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata:\n  name: {name}{version}\nparameters:\n  \
         topolvm.io/device-class: ssd\nprovisioner: topolvm.io\nvolumeBindingMode: WaitForFirstConsumer\n",
        topologies(node)
    )
}

/// Nothing, if no node is given.
fn topologies(node: &str) -> String {
    let term = format!("- matchLabelExpressions:\n  - {{key: kubernetes.io/hostname, values: [{node}]}}\n");
    if node.is_empty() { String::new() } else { format!("allowedTopologies:\n{term}") }
}

#[test]
fn appended_classes_keep_their_own_topologies() {
    // A class without topologies then gets the emptiest node, which no other class allows.
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "strategy: spread").unwrap();
    let (example, any) = (yaml(&list(&objects())), "node-c");
    let written = |name| {
        format!(
            "kind: StorageClass\napiVersion: storage.k8s.io/v1\nprovisioner: topolvm.io\nparameters: {{topolvm.io/device-class: ssd}}\nvolumeBindingMode: WaitForFirstConsumer\nmetadata: {{name: {name}}}\n"
        )
    };
    for (parts, expected) in [
        (
            [example.clone(), sorted_class("one", "node-a", false), sorted_class("two", "node-b", false)],
            ["node-a", "node-b"],
        ),
        ([example.clone(), sorted_class("one", "", true), sorted_class("two", "node-b", true)], [any, "node-b"]),
        ([sorted_class("one", "node-a", true), sorted_class("two", "", true), example.clone()], ["node-a", any]),
        ([written("one") + &topologies("node-a"), written("two"), example.clone()], ["node-a", any]),
        ([sorted_class("one", "", false) + &topologies("node-a"), example.clone(), written("two")], ["node-a", any]),
    ] {
        let dump = parts.concat();
        let node_for = |class| {
            let line = format!("fit --class {class} --size 1Gi -o json --config {}", config.path().display());
            from_dump(&line, &dump).json()["placements"][0]["node"].take()
        };
        assert_eq!(["one", "two"].map(node_for), expected, "{dump}");
    }
    let slips = ["reclaimPolicy: Retain\nreclaimPolicy: Delete\n", "metadata: {name: one}\n"];
    let late_version =
        written("one").replace("apiVersion: storage.k8s.io/v1\n", "") + "apiVersion: storage.k8s.io/v1\n";
    for class in slips.map(|slip| written("one") + slip).into_iter().chain([late_version]) {
        let answer = from_dump("fit --class one --size 1Gi -o json", class + &topologies("node-a") + &example).json();
        assert_eq!(answer["placements"][0]["node"], "node-a");
    }
    let either = sorted_class("one", "", false) + &sorted_class("two", "node-b", true) + &example;
    assert_has(&from_dump("pools", either).error(), "line 9: allowedTopologies could belong to the class above or");
}

#[test]
fn of_two_equal_keys_the_later_wins_as_with_kubectl() {
    let service = "---\nkind: Service\nmetadata: {name: a}\nspec: {type: a, type: b}\nspec: {}\n";
    assert_reads_as_the_example(read(EXAMPLE) + service);
    assert_reads_as_the_example(read(EXAMPLE).replace("{storage: 450Gi}", "{storage: 1Gi, storage: 450Gi}"));
}

#[test]
fn a_list_that_is_cut_between_two_lines_is_refused() {
    let whole = yaml(&list(&objects()));
    let (cut, _) = whole.split_once("kind: List").unwrap();
    for dump in [cut.into(), format!("{cut}kind: Li"), format!("{whole}{cut}"), format!("{cut}{whole}")] {
        assert_has(&from_dump("pools", dump).error(), "seems to be cut short");
    }
}

#[test]
fn an_empty_list_stands_for_a_kind_unless_the_objects_show_that_there_is_some() {
    let only = |kinds: &[&str]| {
        let is_kept = |it: &Value| kinds.contains(&it["kind"].as_str().unwrap());
        yaml(&list(&objects().into_iter().filter(is_kept).collect_vec()))
    };
    let empty = yaml(&list(&[]));
    let [bare, waiting] = [only(&["StorageClass", "Node"]), only(&["StorageClass", "Node", "Pod"])];
    for dump in [&bare, &waiting] {
        assert_has(&from_dump("drain-check node-a", dump).error(), "the dump has no persistentvolumeclaims");
        from_dump("drain-check node-a", format!("{dump}{empty}")).exits(0);
    }
    assert_has(&from_dump(QUESTION, waiting + &empty).exits(1), "data-db-1 does not exist");
    from_dump("drain-check node-a", format!("{bare}---\nkind: Pod\nmetadata: {{name: web}}\n")).exits(0);

    let classless = only(&["Node", "PersistentVolume", "PersistentVolumeClaim", "Pod"]) + &empty;
    assert_has(&from_dump("doctor", classless).error(), "the dump has no storageclasses;");
    let kept =
        "---\nkind: PersistentVolume\nmetadata: {name: a}\nspec: {claimRef: {name: b}}\nstatus: {phase: Available}\n";
    from_dump("drain-check node-a", format!("{bare}{empty}{kept}")).exits(0);

    for (kept, lacking) in
        [("PersistentVolume", "persistentvolumeclaims"), ("PersistentVolumeClaim", "persistentvolumes")]
    {
        let dump = only(&["StorageClass", "Node", kept]) + &empty;
        assert_has(&from_dump("drain-check node-a", dump).error(), &format!("the dump has no {lacking};"));
    }
}

#[test]
fn booleans_and_numbers_mean_what_they_mean_to_kubernetes() {
    let node = |spec: &str| {
        format!("{}---\nkind: Node\nmetadata: {{name: no, labels: {{on: 007}}}}\nspec: {spec}\n", read(EXAMPLE))
    };
    for (word, cause) in
        [("yes", json!("the node is cordoned")), ("On", json!("the node is cordoned")), ("n", Value::Null)]
    {
        let answer = from_dump(QUESTION, node(&format!("{{unschedulable: {word}}}"))).json();
        assert_eq!(
            json!([answer["nodes"][0]["node"], answer["nodes"][0]["excludedByScheduler"]]),
            json!(["no", cause])
        );
    }
    let pod = node("{}") + "---\nkind: Pod\nmetadata: {name: octal}\nspec: {priority: 010}\n";
    let snapshot = from_dump("snapshot", pod).exits(0);
    assert_has(&snapshot, r#""priority":8"#);
    assert_has(&snapshot, r#""on":"007""#);
}
