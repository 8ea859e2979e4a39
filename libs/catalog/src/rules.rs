//! Rules. The directory names them, so that one swap starts or stops one everywhere; each has a cell for the rest.

use std::time::Duration;

use penstock_backend::{BackendError, NamespaceId, Offset, RowKey};
use penstock_codec::{decode_metadata, encode_metadata};
use serde::{Deserialize, Serialize};

use crate::directory::Directory;
use crate::{Catalog, CatalogError, Namespace, Result, check_name};

/// Each is a pass over every event of its namespace.
const RULES_MAX: usize = 100;

/// Drawn at random, so that a rule made again under an old name starts afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    Where(String),
    SilentFor(Duration),
}

/// Has no `Debug`, since its key, and often its URL, must stay out of logs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rule {
    pub id: RuleId,
    pub name: String,
    pub trigger: Trigger,
    /// How long a device must match before the rule fires.
    pub hold: Duration,
    pub device: Option<String>,
    pub kind: Option<String>,
    pub url: String,
    /// Signs its webhooks.
    pub key: [u8; 32],
    pub created: i64,
    /// Where each partition's log ended when it was made.
    pub starts: Vec<Offset>,
}

pub(crate) fn row(namespace: NamespaceId) -> RowKey {
    RowKey::new(namespace, "rules")
}

fn column(id: RuleId) -> String {
    format!("{:016x}", id.0)
}

fn no_rule(name: &str) -> CatalogError {
    CatalogError::NotFound { what: "rule", name: name.to_owned() }
}

fn rules_in<'a>(directory: &'a mut Directory, of: &Namespace) -> Result<&'a mut Vec<(String, RuleId)>> {
    match directory.namespaces.iter_mut().find(|namespace| namespace.id == of.id) {
        Some(namespace) => Ok(namespace.rules.get_or_insert_default()),
        None => Err(CatalogError::NotFound { what: "namespace", name: of.name.clone() }),
    }
}

impl Catalog {
    pub async fn create_rule(&self, namespace: &Namespace, rule: &Rule) -> Result<()> {
        check_name("rule", &rule.name)?;
        // The cell comes first, so that a rule that can be seen can be read.
        self.store.put_cell(&row(namespace.id), &column(rule.id), encode_metadata(rule)).await?;
        let added = self.change(|directory| {
            let rules = rules_in(directory, namespace)?;
            let Err(place) = rules.binary_search_by(|(name, _)| name.cmp(&rule.name)) else {
                return Err(CatalogError::Exists { what: "rule", name: rule.name.clone() });
            };
            if rules.len() >= RULES_MAX {
                let message = format!("this namespace has {RULES_MAX} rules, which is the limit; delete one");
                return Err(CatalogError::Invalid(message));
            }
            rules.insert(place, (rule.name.clone(), rule.id));
            Ok(())
        });
        let added = added.await;
        // After a backend's error the swap may have landed, and then the cell is needed.
        if !matches!(added, Ok(()) | Err(CatalogError::Backend(_))) {
            self.store.delete_cell(&row(namespace.id), &column(rule.id)).await?;
        }
        added
    }

    /// Workers then drop its state and its unsent webhooks.
    pub async fn delete_rule(&self, namespace: &Namespace, name: &str) -> Result<()> {
        let removed = self.change(|directory| {
            let rules = rules_in(directory, namespace)?;
            let place = rules.iter().position(|(other, _)| other == name).ok_or_else(|| no_rule(name))?;
            Ok(rules.remove(place).1)
        });
        Ok(self.store.delete_cell(&row(namespace.id), &column(removed.await?)).await?)
    }

    /// All that were made before this call, in the order of their names.
    pub async fn rules(&self, namespace: NamespaceId) -> Result<Vec<Rule>, BackendError> {
        self.refresh().await?;
        let named = self.snapshot().get(namespace).and_then(|namespace| namespace.rules.clone());
        let Some(named) = named.filter(|named| !named.is_empty()) else { return Ok(Vec::new()) };
        let row = row(namespace);
        let cells = self.store.all_cells(&row).await?;
        // One with no cell was deleted just now.
        let stored = named.iter().filter_map(|(_, id)| cells.iter().find(|cell| cell.0 == column(*id)));
        stored.map(|(_, bytes)| decode_metadata(bytes).map_err(|error| error.at(&row))).collect()
    }

    pub async fn rule(&self, namespace: NamespaceId, name: &str) -> Result<Rule> {
        self.rules(namespace).await?.into_iter().find(|rule| rule.name == name).ok_or_else(|| no_rule(name))
    }
}
