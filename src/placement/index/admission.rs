//! Look-ups of the objects by which the API server changes or refuses a new pod or claim.

use super::Index;
use crate::placement::model::{
    Key, Kind, LimitRangeItem, Name, Object, PriorityClass, ResourceQuota, RuntimeClass, kinds,
};

impl Index {
    pub fn resource_quotas(&self) -> impl Iterator<Item = (&Key, &ResourceQuota)> {
        self.all_of(kinds::RESOURCE_QUOTAS).filter_map(as_quota)
    }

    pub fn resource_quotas_in(&self, namespace: &Name) -> impl Iterator<Item = (&Key, &ResourceQuota)> {
        self.others_in(kinds::RESOURCE_QUOTAS, namespace).filter_map(as_quota)
    }

    fn others_in(&self, kind: Kind, namespace: &Name) -> impl Iterator<Item = (&Key, &Object)> {
        let from = Key::new(namespace.clone(), "");
        let all = self.others.get(kind).into_iter().flat_map(move |all| all.range(from.clone()..));
        all.take_while(move |(key, _)| key.namespace == *namespace)
    }

    /// The entries of all LimitRanges in a namespace, each with the name of its LimitRange.
    pub fn limit_ranges_in(&self, namespace: &Name) -> impl Iterator<Item = (&Name, &LimitRangeItem)> {
        self.others_in(kinds::LIMIT_RANGES, namespace).flat_map(|(key, object)| {
            let items = if let Object::LimitRange(items) = object { &**items } else { &[] };
            items.iter().map(move |item| (&key.name, item))
        })
    }

    pub fn runtime_class(&self, name: &Name) -> Option<&RuntimeClass> {
        let found = self.other(kinds::RUNTIME_CLASSES, &Key::global(name.clone()))?;
        if let Object::RuntimeClass(class) = found { Some(class) } else { None }
    }

    pub fn priority_classes(&self) -> impl Iterator<Item = (&Name, PriorityClass)> {
        self.all_of(kinds::PRIORITY_CLASSES).filter_map(|(key, object)| match object {
            Object::PriorityClass(class) => Some((&key.name, *class)),
            _ => None,
        })
    }
}

fn as_quota<'a>((key, object): (&'a Key, &'a Object)) -> Option<(&'a Key, &'a ResourceQuota)> {
    if let Object::ResourceQuota(quota) = object { Some((key, quota)) } else { None }
}
