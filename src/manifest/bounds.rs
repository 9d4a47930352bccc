//! Bounds on JSON that hold before it is parsed.

const MAX_DEPTH: usize = 128;
/// Two bytes of text can become hundreds in memory. The largest objects that etcd stores have a tenth as many.
const MAX_CONTAINERS: usize = 200_000;

/// Parts that Berth skips or hands back are not parsed into values, so the parser's own limit does not cover them.
pub fn check_depth(json: &str) -> Result<(), String> {
    let may_be_deep = memchr::memchr2_iter(b'{', b'[', json.as_bytes()).nth(MAX_DEPTH).is_some();
    if may_be_deep && depths(json).any(|depth| depth > MAX_DEPTH) {
        return Err(format!("the JSON is nested deeper than the limit of {MAX_DEPTH}"));
    }
    Ok(())
}

/// Refuses one Kubernetes object that has too many maps and lists.
pub fn check_breadth(json: &str) -> Result<(), String> {
    if json.len() > 2 * MAX_CONTAINERS && depths(json).nth(MAX_CONTAINERS).is_some() {
        return Err(format!("it has more than the limit of {MAX_CONTAINERS} maps and lists"));
    }
    Ok(())
}

/// The nesting depth of each map and list, in order.
fn depths(json: &str) -> impl Iterator<Item = usize> {
    let mut rest = json.as_bytes();
    let mut depth = 0_usize;
    std::iter::from_fn(move || {
        while let Some((byte, after)) = rest.split_first() {
            rest = after;
            match byte {
                b'{' | b'[' => {
                    depth += 1;
                    return Some(depth);
                }
                b'}' | b']' => depth = depth.saturating_sub(1),
                b'"' => rest = after_string(rest),
                _ => {}
            }
        }
        None
    })
}

/// Skips the rest of a JSON string whose opening quote has been read.
fn after_string(mut rest: &[u8]) -> &[u8] {
    loop {
        match memchr::memchr2(b'"', b'\\', rest).and_then(|at| rest.get(at..)) {
            Some([b'"', after @ ..]) => return after,
            Some([_, _, after @ ..]) => rest = after,
            _ => return &[],
        }
    }
}
