use super::labels::Labels;
use super::names::Name;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Name,
    /// Includes the name, under [`super::NODE_NAME`].
    pub labels: Labels,
    /// Only those that keep pods away: `NoSchedule` and `NoExecute`.
    pub taints: Box<[Taint]>,
    pub cordoned: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}
