//! Reads figures from Prometheus' text format.

/// One scrape.
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series called `name` that have all of `labels`. Zero if there is none, as for a counter that
    /// has not counted yet.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.values(name, labels).fold(0.0, |sum, value| sum + value)
    }

    /// The first series called `name` that has all of `labels`.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.values(name, labels).next()
    }

    /// The sum of all such series, of which there must be one.
    #[track_caller]
    pub fn total(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        assert!(self.value(name, labels).is_some(), "no series {name} {labels:?}");
        self.sum(name, labels)
    }

    fn values(&self, name: &str, labels: &[(&str, &str)]) -> impl Iterator<Item = f64> {
        let wanted: Vec<_> = labels.iter().map(|(key, value)| format!("{key}=\"{value}\"")).collect();
        self.0.lines().filter_map(move |line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (series_name, present) = series.split_once('{').unwrap_or((series, ""));
            let has = |label: &String| present.split([',', '}']).any(|candidate| candidate == label);
            (series_name == name && wanted.iter().all(has)).then(|| value.parse().unwrap())
        })
    }
}
