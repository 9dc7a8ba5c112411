//! How a job loads a target that takes its rows through SQL.

use serde::{Deserialize, Serialize};

use crate::location::Location;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WarehouseSettings {
    pub stage: Option<Location>,
    pub metadata_schema: Option<String>,
    pub create_tables: Option<bool>,
    pub external_location: Option<String>,
}

impl WarehouseSettings {
    pub fn first_given(&self) -> Option<&'static str> {
        let given = [
            ("--stage", self.stage.is_some()),
            ("--metadata-schema", self.metadata_schema.is_some()),
            ("--create-tables", self.create_tables.is_some()),
            ("--external-location", self.external_location.is_some()),
        ];
        given.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
    }
}
