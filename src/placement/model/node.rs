use super::labels::Labels;
use super::names::Name;
use super::requests::Amounts;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Name,
    /// Includes the name, under [`super::NODE_NAME`].
    pub labels: Labels,
    /// Only those that keep pods away: `NoSchedule` and `NoExecute`.
    pub taints: Box<[Taint]>,
    pub cordoned: bool,
    pub allocatable: Amounts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

impl Taint {
    /// Whether it tells of a cordon, a reboot or pressure, as those under `node.kubernetes.io` and its like do.
    pub fn is_passing(&self) -> bool {
        self.key.starts_with("node.")
    }
}
