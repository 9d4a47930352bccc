use super::labels::Labels;
use super::names::Name;
use super::requests::Amounts;
use super::scaling::Protection;
use super::time::Time;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Name,
    /// Includes the name, under [`super::NODE_NAME`].
    pub labels: Labels,
    /// Only those that keep pods away: `NoSchedule` and `NoExecute`.
    pub taints: Box<[Taint]>,
    pub cordoned: bool,
    /// The control plane has stopped hearing from it.
    pub unreachable: bool,
    pub created: Time,
    pub protection: Protection,
    pub allocatable: Amounts,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Name,
}

impl Taint {
    /// Whether it tells of a cordon, a reboot or pressure, or of an agent that has yet to start.
    pub fn is_passing(&self) -> bool {
        let (domain, name) = self.key.split_once('/').unwrap_or_default();
        matches!(domain, "node.kubernetes.io" | "node.cloudprovider.kubernetes.io") || name == "agent-not-ready"
    }
}
