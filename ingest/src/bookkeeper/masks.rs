//! Masks for the columns that the settings know by an earlier name. The decoders have applied all others.

use lakewind_lake::schema::Alteration;
use lakewind_lake::{Error, Result};

use super::Bookkeeper;
use crate::decode::layout::Omitted;
use crate::decode::rows::{Event, Fact, Group};

impl Bookkeeper {
    pub(super) fn mask_renamed(&mut self, groups: &mut [Group], events: &[(usize, Event)]) -> Result<()> {
        let rules = &self.settings.rules;
        if !rules.has_masks(None) {
            return Ok(());
        }
        let mut is_done = vec![false; groups.len()];
        for (_, event) in events {
            let index = match event {
                Event::Change(change) if !std::mem::replace(&mut is_done[change.group], true) => change.group,
                Event::Fact { group, fact: Fact::Altered(_), .. } => *group,
                _ => continue,
            };
            let layout = groups[index].layout.clone();
            let Ok(writer) = self.tables.open(&layout.origin)?.map(|index| &mut self.tables.writers[index]) else {
                continue;
            };
            let (table, masking) = (writer.table.name(), &mut writer.learned.schema.masking);
            match event {
                _ if !rules.has_masks(Some(table.as_str())) => {}
                Event::Change(change) => {
                    // Tools that send no positions also leave columns out.
                    let is_whole = layout.omitted == Omitted::Dropped && change.stamp.position.is_some();
                    let names: Vec<_> = layout.columns.iter().map(|(name, _)| name).collect();
                    masking.see(rules, table, &names, is_whole);
                    for (column, name) in names.into_iter().enumerate() {
                        match masking.mask(rules, table, name) {
                            None => {}
                            _ if layout.masks.get(column).is_some_and(Option::is_some) => {}
                            Some(mask) => {
                                let allowed =
                                    if layout.key.contains(&column) { mask.allow_on_key(name) } else { Ok(()) };
                                allowed.map_err(|reason| Error::Usage(format!("{table}: {reason}")))?;
                                groups[index].mask(name, mask)?
                            }
                        }
                    }
                }
                Event::Fact { fact: Fact::Altered(alterations), .. } => {
                    for alteration in alterations {
                        if let Alteration::Rename { from, to } = alteration {
                            masking.rename(rules, table, from, to);
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}
