//! Summaries of measurements.

use itertools::Itertools;

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let sorted = values.into_iter().sorted_by(f64::total_cmp).collect_vec();
    assert!(!sorted.is_empty(), "nothing was measured");
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

/// With the range of two standard errors around it, which is NaN for one value.
pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> (f64, [f64; 2]) {
    let logarithms = values.into_iter().map(f64::ln).collect_vec();
    let count = logarithms.len() as f64;
    let mean = logarithms.iter().sum::<f64>() / count;
    let variance = logarithms.iter().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let margin = 2.0 * (variance / count).sqrt();
    (mean.exp(), [(mean - margin).exp(), (mean + margin).exp()])
}
