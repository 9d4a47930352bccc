//! The file behind `--config`: defaults at the top, and overrides under `classes`.

use std::path::Path;
use std::time::Duration;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::input::{self, Dialect, Error};
use crate::manifest::{Flag, Text};
use crate::placement::model::{Headroom, Policies, Policy, Ratio, Strategy};
use crate::text::{suggestion, truncate};

/// Parses one setting's text into a policy. The error says what is wrong with the text.
type Setter = fn(&mut Policy, &str) -> Result<(), String>;

const SETTINGS: [(&str, Setter); 12] = [
    ("headroom", |policy, text| headroom(text).map(|it| policy.headroom = it)),
    ("strategy", |policy, text| {
        one_of(text, &[Strategy::Auto, Strategy::Pack, Strategy::Spread]).map(|it| policy.strategy = it)
    }),
    ("thinOvercommitRatio", |policy, text| factor(text).map(|it| policy.thin_overcommit = it)),
    ("multiplier", |policy, text| factor(text).map(|it| policy.multiplier = it)),
    ("lag", |policy, text| lag(text).map(|it| policy.lag = Some(it))),
    ("absentPodHold", |policy, text| duration(text).map(|it| policy.absent_pod_hold = it)),
    ("roomHold", |policy, text| duration(text).map(|it| policy.room_hold = it)),
    ("ignore", |policy, text| flag(text).map(|it| policy.ignored = it)),
    ("restoreOnSourceNode", |policy, text| flag(text).map(|it| policy.restores_in_place = Some(it))),
    ("local", |policy, text| flag(text).map(|it| policy.local = Some(it))),
    ("poolSize", |policy, text| size(text).map(|it| policy.pool_size = Some(it))),
    ("pool", |policy, text| {
        policy.pool = Some(text.into());
        Ok(())
    }),
];

/// Reads the configuration file, or gives the defaults if there is none.
pub fn load(path: Option<&Path>) -> anyhow::Result<Policies> {
    let Some(path) = path else { return Ok(Policies::default()) };
    parse(&input::read_text(path, input::MAX_CONFIG)?).map_err(|error| error.in_file(path))
}

/// A map's keys in their order, each with its line.
struct Entries<T>(Vec<(Spanned<Text>, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// The `classes` section of one YAML document. A class may have no settings.
#[derive(Deserialize)]
struct Sections {
    classes: Option<Entries<Option<Entries<Value>>>>,
}

/// Parses the file's text. Each class starts from the defaults, wherever in the file they stand.
pub fn parse(text: &str) -> Result<Policies, Error> {
    // Once the syntax has passed, only the shape can be at fault.
    let documents: Vec<Value> = Dialect::Config.parse(text)?;
    let not_a_map = |path: &str, error| Error { message: format!("{path} must be a map of keys to values"), ..error };
    let tops: Vec<Entries<Value>> = Dialect::Config.parse(text).map_err(|error| not_a_map("the file", error))?;
    let mut policies = Policies::default();
    for (key, value) in tops.iter().flat_map(|top| &top.0).filter(|(key, _)| &*key.value != "classes") {
        apply(key, value, &mut policies.default, "")?;
    }
    let sections: Vec<Sections> = Dialect::Config.parse(text).map_err(|error| {
        let is_odd = |value: &Value| !value.is_object() && !value.is_null();
        let odd_path = |classes: &Value| match classes.as_object() {
            Some(classes) => classes.iter().find(|(_, settings)| is_odd(settings)).map(|(class, _)| path_of(class)),
            None if is_odd(classes) => Some("classes".into()),
            None => None,
        };
        not_a_map(&documents.iter().find_map(|it| odd_path(it.get("classes")?)).unwrap_or_default(), error)
    })?;
    for (class, settings) in sections.into_iter().filter_map(|it| it.classes).flat_map(|it| it.0) {
        let mut policy = policies.default.clone();
        let prefix = path_of(&class.value) + ".";
        for (key, value) in settings.iter().flat_map(|it| &it.0) {
            apply(key, value, &mut policy, &prefix)?;
        }
        policies.classes.insert((&class.value).into(), policy);
    }
    Ok(policies)
}

fn path_of(class: &str) -> String {
    format!("classes.{}", truncate(class, 253))
}

fn headroom(text: &str) -> Result<Headroom, String> {
    let Some(percent) = text.strip_suffix('%') else {
        return crate::quantity::parse(text)
            .map(Headroom::Bytes)
            .map_err(|error| format!("{error}, nor a share such as 5%"));
    };
    let percent = percent.trim().parse::<f64>().ok().filter(|percent| (0.0..100.0).contains(percent));
    percent
        .map(|it| Headroom::Share(Ratio::new(it / 100.0)))
        .ok_or_else(|| format!("{text:?} is not a share from 0% to below 100%"))
}

fn size(text: &str) -> Result<u64, String> {
    crate::quantity::parse(text).map_err(|error| error.to_string())
}

fn one_of<T: Copy + std::fmt::Display>(text: &str, choices: &[T]) -> Result<T, String> {
    let words = Vec::from_iter(choices.iter().map(T::to_string));
    let found = choices.iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text)).copied();
    found.ok_or_else(|| {
        format!("{text:?} is neither {}{}", words.join(" nor "), suggestion(text, words.iter().map(String::as_str)))
    })
}

fn flag(text: &str) -> Result<bool, String> {
    Flag::parse(text).map_or_else(|| one_of(text, &[true, false]), |flag| Ok(flag.0))
}

fn factor(text: &str) -> Result<Ratio, String> {
    let factor = text.parse::<f64>().ok().filter(|factor| (1.0..=1000.0).contains(factor));
    factor.map(Ratio::new).ok_or_else(|| format!("{text:?} is not a number from 1 to 1000"))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = if text == "0" { Some(jiff::SignedDuration::ZERO) } else { text.parse().ok() };
    parsed
        .and_then(|it| Duration::try_from(it).ok())
        .ok_or_else(|| format!("{text:?} is not a duration such as 90s, 15m or 1h30m"))
}

fn lag(text: &str) -> Result<Duration, String> {
    let lag = duration(text)?;
    if lag.is_zero() {
        return Err("no driver reports without delay; give 1s or more".into());
    }
    Ok(lag)
}

/// Sets one key in `policy`. `prefix` is the path of the key's class, and is empty at the top of the file.
fn apply(key: &Spanned<Text>, value: &Value, policy: &mut Policy, prefix: &str) -> Result<(), Error> {
    let line = key.referenced.line() as usize;
    let key = &*key.value;
    let fail = |why: String| Error { line, message: format!("{prefix}{}: {why}", truncate(key, 100)) };
    if prefix.is_empty() && matches!(key, "pool" | "poolSize" | "local") {
        return Err(fail("this belongs to a class, under `classes`".into()));
    }
    let Some((_, set)) = SETTINGS.iter().find(|(name, _)| *name == key) else {
        let mut known = Vec::from_iter(SETTINGS.iter().map(|(name, _)| *name));
        if prefix.is_empty() {
            known.push("classes");
        }
        let mut hint = suggestion(key, known.iter().copied());
        if hint.is_empty() {
            hint = format!("; the keys are {}", known.join(", "));
        }
        return Err(fail(format!("unknown key{hint}")));
    };
    match value {
        Value::Null => Ok(()),
        Value::String(text) => set(policy, truncate(text.trim(), 253).as_str()).map_err(fail),
        Value::Number(_) | Value::Bool(_) => set(policy, &value.to_string()).map_err(fail),
        _ => Err(fail("must be a single value".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_inherit_the_defaults_wherever_they_stand() {
        let policies =
            parse("classes:\n  fast: {headroom: 5%, pool: nvme}\n  bare:\nheadroom: 1e9\nabsentPodHold: 1h30m\n")
                .unwrap();
        let fast = policies.of(&"fast".into());
        assert_eq!(fast.headroom.of(1000), 50);
        assert_eq!(fast.absent_pod_hold, Duration::from_secs(5400));
        assert_eq!(policies.of(&"bare".into()).headroom, Headroom::Bytes(1_000_000_000));
    }

    #[test]
    fn an_empty_file_changes_nothing() {
        for text in ["", "# nothing\n", "---\n", "{}", "classes: {}\nlag:\n"] {
            assert_eq!(parse(text), Ok(Policies::default()), "{text:?}");
        }
    }

    #[test]
    fn an_error_names_the_line_and_the_key() {
        for (text, expected) in [
            (
                "lag: 1s\nclasses:\n  fast:\n    headrom: 1Gi\n",
                "line 4: classes.fast.headrom: unknown key; did you mean \"headroom\"?",
            ),
            (
                "\nstrategy: packing",
                "line 2: strategy: \"packing\" is neither auto nor pack nor spread; did you mean \"pack\"?",
            ),
            ("lag: 30", "line 1: lag: \"30\" is not a duration such as 90s, 15m or 1h30m"),
            ("multiplier: 0.5", "line 1: multiplier: \"0.5\" is not a number from 1 to 1000"),
            ("headroom: 100%", "line 1: headroom: \"100%\" is not a share from 0% to below 100%"),
            ("ignore: [a]", "line 1: ignore: must be a single value"),
            ("classes: [a]", "line 1: classes must be a map of keys to values"),
            ("classes:\n  fast: {}\n  slow: 5", "line 3: classes.slow must be a map of keys to values"),
            ("classes: 5\n---\nclasses: {a: 1}", "line 1: classes must be a map of keys to values"),
            ("- lag", "line 1: the file must be a map of keys to values"),
            ("lag: 1s\npool: a", "line 2: pool: this belongs to a class, under `classes`"),
        ] {
            assert_eq!(parse(text).unwrap_err().to_string(), expected);
        }
        assert_eq!(parse("lag: 1s\nlag: 2s\n").unwrap_err().line, 2);
    }
}
