//! `berth scheduler-config`: registers Berth in a `KubeSchedulerConfiguration`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value, json};

use crate::input::{self, Dialect};
use crate::placement::model::IGNORED_RESOURCE_GROUPS;

type Object = Map<String, Value>;

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

/// A pod costs the scheduler a write for each of its claims, so the default of 50 a second throttles a burst.
const MIN_QPS: u32 = 200;
const MIN_BURST: u32 = 400;

#[derive(clap::Args)]
pub struct Args {
    /// Add Berth to this configuration and keep its other settings, though not its comments ("-" for standard input)
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,

    /// Where the scheduler reaches Berth
    #[arg(long, default_value = "https://127.0.0.1:8443", value_parser = https_url)]
    url: String,

    /// The name in Berth's certificate, if it is not the host of --url
    #[arg(long, value_name = "NAME")]
    server_name: Option<String>,

    /// The folder in which the scheduler finds ca.crt, client.crt and client.key
    #[arg(long, value_name = "DIR", default_value = "/etc/kubernetes/berth")]
    tls_dir: String,

    /// The scheduler's own kubeconfig, which it takes from this configuration and not from its --kubeconfig flag
    #[arg(long, value_name = "FILE")]
    scheduler_kubeconfig: Option<String>,

    /// Schedule nothing while Berth is down, and let Berth bind. Not for the scheduler that places Berth's own pod
    #[arg(long)]
    required: bool,
}

/// Returns the YAML to print.
pub fn run(args: &Args) -> Result<String> {
    let config = match &args.merge {
        Some(path) => {
            let document = input::read_document(path, Dialect::Scheduler)?;
            register(document, args).with_context(|| format!("in {}", input::name_of(path)))?
        }
        None => register(Value::Null, args)?,
    };
    Ok(serde_saphyr::to_string(&config)?)
}

fn https_url(text: &str) -> Result<String> {
    let url: http::Uri = text.parse()?;
    ensure!(
        url.scheme_str() == Some("https") && url.host().is_some_and(|host| !host.is_empty()),
        "Berth serves HTTPS only: give a URL such as https://127.0.0.1:8443"
    );
    ensure!(url.path() == "/" && url.query().is_none(), "give the host and port only: the scheduler adds the verb");
    Ok(text.trim_end_matches('/').to_owned())
}

/// Adds Berth, and the settings that it needs, to a configuration. An empty one is filled in.
fn register(mut document: Value, args: &Args) -> Result<Value> {
    let config = as_object(&mut document, "the document")?;
    let is_new = config.is_empty();
    for (key, expected) in [("apiVersion", API_VERSION), ("kind", KIND)] {
        match config.get(key) {
            Some(found) => ensure!(found == expected, "{key} is {found}, but must be \"{expected}\""),
            None if is_new => set(config, key, expected),
            None => bail!("{key} is missing, and must be \"{expected}\""),
        }
    }

    let connection = object_at(config, "clientConnection")?;
    if let Some(path) = &args.scheduler_kubeconfig {
        set(connection, "kubeconfig", path.as_str());
    }
    raise_limit(connection, "qps", MIN_QPS)?;
    raise_limit(connection, "burst", MIN_BURST)?;

    let profiles = list_at(config, "profiles")?;
    if profiles.is_empty() {
        profiles.push(json!({"schedulerName": "default-scheduler"}));
    }
    for (index, profile) in profiles.iter_mut().enumerate() {
        adapt_profile(profile).with_context(|| format!("profiles[{index}]"))?;
    }

    add_extender(list_at(config, "extenders")?, args)?;
    Ok(document)
}

/// Raises a limit of `clientConnection` to `least`, unless it is higher or unlimited.
fn raise_limit(connection: &mut Object, key: &str, least: u32) -> Result<()> {
    let current = match connection.get(key) {
        None | Some(Value::Null) => 0.0,
        Some(value) => value.as_f64().ok_or_else(|| anyhow!("clientConnection.{key} must be a number"))?,
    };
    // A negative rate means no limit.
    if (0.0..f64::from(least)).contains(&current) {
        set(connection, key, least);
    }
    Ok(())
}

/// Makes a profile show Berth every candidate for preemption, and ignore the resources in [`IGNORED_RESOURCE_GROUPS`].
fn adapt_profile(profile: &mut Value) -> Result<()> {
    let profile = as_object(profile, "a profile")?;
    set(plugin_args(profile, "DefaultPreemption")?, "minCandidateNodesPercentage", 100);

    let ignored = list_at(plugin_args(profile, "NodeResourcesFit")?, "ignoredResourceGroups")?;
    // Groups and not names, because any extender's `managedResources` replaces a profile's `ignoredResources`.
    for group in IGNORED_RESOURCE_GROUPS {
        if !ignored.iter().any(|listed| listed == group) {
            ignored.push(group.into());
        }
    }
    Ok(())
}

/// A plugin's `args` in a profile's `pluginConfig`, added if they are absent.
fn plugin_args<'a>(profile: &'a mut Object, plugin: &str) -> Result<&'a mut Object> {
    let entry = find_or_add(list_at(profile, "pluginConfig")?, |entry| entry["name"] == plugin)?;
    set(entry, "name", plugin);
    object_at(entry, "args").with_context(|| format!("plugin {plugin}"))
}

/// Adds Berth's entry to `extenders`, or updates an earlier one.
fn add_extender(extenders: &mut Vec<Value>, args: &Args) -> Result<()> {
    let file = |name: &str| format!("{}/{name}", args.tls_dir.trim_end_matches('/'));
    let mut tls = Object::new();
    if let Some(name) = &args.server_name {
        set(&mut tls, "serverName", name.as_str());
    }
    for (key, name) in [("caFile", "ca.crt"), ("certFile", "client.crt"), ("keyFile", "client.key")] {
        set(&mut tls, key, file(name));
    }

    // Extenders have no names. An earlier entry for Berth has its address or, if Berth has moved, its key.
    let is_berth = |entry: &Value| {
        entry["urlPrefix"].as_str().is_some_and(|url| url.trim_end_matches('/') == args.url)
            || entry.pointer("/tlsConfig/keyFile").is_some_and(|key| *key == file("client.key"))
                && entry["preemptVerb"] == "preempt"
    };
    let binds = |entry: &Value| entry["bindVerb"].as_str().is_some_and(|verb| !verb.is_empty());
    if args.required
        && let Some(binder) = extenders.iter().find(|entry| binds(entry) && !is_berth(entry))
    {
        bail!("the extender {} already binds, and only one may: leave out --required", binder["urlPrefix"]);
    }

    let berth = find_or_add(extenders, is_berth)?;
    set(berth, "urlPrefix", args.url.as_str());
    for verb in ["filter", "prioritize", "preempt"] {
        set(berth, &format!("{verb}Verb"), verb);
    }
    if args.required {
        set(berth, "bindVerb", "bind");
    } else {
        // Older schedulers bind no pod at all while a binder is down, even an ignorable one.
        berth.shift_remove("bindVerb");
    }
    berth.entry("weight").or_insert(1.into());
    set(berth, "nodeCacheCapable", true);
    set(berth, "ignorable", !args.required);
    set(berth, "enableHTTPS", true);
    set(berth, "tlsConfig", tls);
    Ok(())
}

fn set(object: &mut Object, key: &str, value: impl Into<Value>) {
    object.insert(key.to_owned(), value.into());
}

/// A key without a value (`profiles:`) is null in YAML. This and the functions below treat it as absent.
fn as_object<'a>(value: &'a mut Value, name: &str) -> Result<&'a mut Object> {
    if value.is_null() {
        *value = json!({});
    }
    value.as_object_mut().ok_or_else(|| anyhow!("{name} must be a mapping"))
}

fn object_at<'a>(parent: &'a mut Object, key: &str) -> Result<&'a mut Object> {
    as_object(parent.entry(key).or_insert(Value::Null), key)
}

fn list_at<'a>(parent: &'a mut Object, key: &str) -> Result<&'a mut Vec<Value>> {
    let value = parent.entry(key).or_insert(Value::Null);
    if value.is_null() {
        *value = json!([]);
    }
    value.as_array_mut().ok_or_else(|| anyhow!("{key} must be a list"))
}

fn find_or_add(list: &mut Vec<Value>, matches: impl Fn(&Value) -> bool) -> Result<&mut Object> {
    let index = list.iter().position(matches).unwrap_or_else(|| {
        list.push(json!({}));
        list.len() - 1
    });
    list.get_mut(index).and_then(Value::as_object_mut).context("a list entry must be a mapping")
}

#[cfg(test)]
#[allow(clippy::unwrap_used, clippy::indexing_slicing)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    fn parse(flags: &[&str]) -> Result<Args, clap::Error> {
        Command::try_parse_from(["scheduler-config"].iter().chain(flags)).map(|command| command.args)
    }

    fn merged(mut config: Value, flags: &[&str]) -> Result<Value> {
        config["apiVersion"] = API_VERSION.into();
        config["kind"] = KIND.into();
        register(config, &parse(flags).unwrap())
    }

    #[test]
    fn berth_is_ignorable_and_does_not_bind_unless_required() {
        let required = merged(json!({}), &["--required"]).unwrap();
        assert_eq!(required["extenders"][0]["ignorable"], false);
        assert_eq!(required["extenders"][0]["bindVerb"], "bind");

        let optional = merged(required, &[]).unwrap();
        assert_eq!(optional["extenders"][0]["ignorable"], true);
        assert_eq!(optional["extenders"][0].get("bindVerb"), None);
    }

    #[test]
    fn merging_keeps_other_settings_and_is_idempotent() {
        let other = json!({"urlPrefix": "http://127.0.0.1:9000", "filterVerb": "filter"});
        let fit = json!({"ignoredResourceGroups": ["example.com"], "scoringStrategy": {"type": "MostAllocated"}});
        let config = json!({
            "parallelism": 4,
            "clientConnection": {"kubeconfig": "scheduler.conf", "qps": 1000, "burst": 10},
            "profiles": [
                {"schedulerName": "a", "pluginConfig": [{"name": "NodeResourcesFit", "args": fit}]},
                {"schedulerName": "b", "percentageOfNodesToScore": 5, "pluginConfig": null},
            ],
            "extenders": [other],
        });
        let once = merged(config, &[]).unwrap();

        assert_eq!(once["parallelism"], 4);
        assert_eq!(once["clientConnection"], json!({"kubeconfig": "scheduler.conf", "qps": 1000, "burst": 400}));
        assert_eq!(
            once["profiles"][0]["pluginConfig"][0]["args"],
            json!({
                "ignoredResourceGroups": ["example.com", "topolvm.io", "topolvm.cybozu.com"],
                "scoringStrategy": {"type": "MostAllocated"},
            })
        );
        assert_eq!(once["profiles"][1]["percentageOfNodesToScore"], 5);
        assert_eq!(once["profiles"][1]["pluginConfig"][0]["args"]["minCandidateNodesPercentage"], 100);
        assert_eq!(once["extenders"][0], other);
        assert_eq!(merged(once.clone(), &[]).unwrap().to_string(), once.to_string());
    }

    #[test]
    fn an_unlimited_rate_stays_unlimited() {
        let config = merged(json!({"clientConnection": {"qps": -1}}), &[]).unwrap();
        assert_eq!(config["clientConnection"]["qps"], -1);
    }

    #[test]
    fn a_new_address_updates_the_entry_and_keeps_its_weight() {
        let mut config = merged(json!({}), &[]).unwrap();
        config["extenders"][0]["weight"] = 5.into();
        let moved = merged(config, &["--url", "https://10.96.0.20:8443/"]).unwrap();

        assert_eq!(moved["extenders"].as_array().unwrap().len(), 1);
        assert_eq!(moved["extenders"][0]["urlPrefix"], "https://10.96.0.20:8443");
        assert_eq!(moved["extenders"][0]["weight"], 5);
    }

    #[test]
    fn what_cannot_be_merged_is_named() {
        let error = |result: Result<Value>| format!("{:#}", result.unwrap_err());
        let args = parse(&[]).unwrap();
        let binder = json!({"extenders": [{"urlPrefix": "http://gpu", "bindVerb": "bind"}]});

        assert!(error(register(json!([]), &args)).contains("must be a mapping"));
        assert!(error(register(json!({"profiles": []}), &args)).contains("apiVersion is missing"));
        assert!(error(register(json!({"apiVersion": API_VERSION, "kind": "Pod"}), &args)).contains("kind is \"Pod\""));
        assert!(error(merged(json!({"clientConnection": {"qps": "many"}}), &[])).contains("clientConnection.qps"));
        assert!(error(merged(binder, &["--required"])).contains("\"http://gpu\" already binds"));
        assert_eq!(
            error(merged(json!({"profiles": [{}, {"pluginConfig": 1}]}), &[])),
            "profiles[1]: pluginConfig must be a list"
        );
    }

    #[test]
    fn only_a_bare_https_url_is_accepted() {
        for url in ["http://127.0.0.1:8443", "127.0.0.1:8443", "https://berth/filter", "https://:1", ""] {
            assert!(parse(&["--url", url]).is_err(), "{url}");
        }
        assert!(parse(&["--url", "https://[::1]:8443"]).is_ok());
    }
}
