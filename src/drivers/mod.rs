//! How each storage driver publishes capacity, picks a pool and rounds a size.

use crate::manifest::{Meta, Resource, TextMap};
use crate::placement::{Layout, Name, Report, Rounding};

macro_rules! drivers {
    ($($module:ident,)*) => {
        $(mod $module;)*

        pub static ALL: &[&dyn Driver] = &[$(&$module::Source,)*];
    };
}

// A new driver is a file with a unit struct `Source` that implements `Driver`, and a line here.
drivers! {
    capacity_objects,
    local_path,
    openebs_lvm,
    openebs_zfs,
    topolvm,
}

pub trait Driver: Sync {
    /// The kinds of object to read for it, where the cluster serves them.
    fn resources(&self) -> &'static [Resource] {
        &[]
    }

    /// `None` if the class is another driver's.
    fn layout(&self, _provisioner: &str, _parameters: &Parameters<'_>) -> Option<Layout> {
        None
    }

    /// Figures that it publishes on the Node itself.
    fn node_reports(&self, _node: &Meta) -> Vec<Report> {
        Vec::new()
    }

    /// The pool that a PV's volume attributes say it is in, and the attribute that says so.
    fn pool_taken(&self, _attributes: &TextMap) -> Option<(&'static str, Name)> {
        None
    }

    /// Whether the provisioner makes node-local volumes but publishes no figures.
    fn is_local_without_figures(&self, _provisioner: &str) -> bool {
        false
    }
}

/// A StorageClass's parameters.
pub struct Parameters<'a>(pub &'a TextMap);

impl Parameters<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| &**value)
    }

    fn get_in_any_case(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }
}

const MI: u64 = 1 << 20;

/// Whole MiB up to 1Gi, and whole GiB above.
const OPENEBS_ROUNDING: Rounding = Rounding { least_block: 0, least_filesystem: 0, step: MI, large_step: 1 << 30 };
const OPENEBS_LAG: std::time::Duration = std::time::Duration::from_secs(90);
