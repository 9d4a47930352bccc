//! Works out a class's profile from its parameters, its driver's settings and its PVs.

use super::Index;
use crate::placement::model::{BySettings, Class, Profile};

impl Index {
    /// `class` has the profile that its parameters alone give.
    pub(super) fn profile_of(&self, class: &Class) -> Profile {
        if class.may_be_shared && self.volumes.has_shared_path_in(&class.name) {
            return Profile::default();
        }
        match &class.by_settings {
            Some(BySettings(settings)) => settings.profile(&class.name, &self.parts.settings_of(settings.source())),
            None => class.profile.clone(),
        }
    }

    /// Works out again each profile that depends on more than its class.
    pub(super) fn renew_profiles(&mut self) {
        let depending = self.classes.values().filter(|it| it.stated.by_settings.is_some() || it.stated.may_be_shared);
        let stated = Vec::from_iter(depending.map(|it| Class { profile: it.stated.clone(), ..it.class.clone() }));
        for class in stated {
            self.set_class(class.name.clone(), Some(class));
        }
    }
}
