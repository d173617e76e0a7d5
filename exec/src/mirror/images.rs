//! The start and the end of a card, and the `declare target` variables of the program's images.
//!
//! No directive maps a declared variable. The program registers its image with the host's address
//! of each variable, and libgomp later loads the image on a card, which gives the device's
//! addresses in the same order. The mirror pairs the two lists by position, as libgomp does.

use std::collections::BTreeSet;
use std::sync::Arc;

use micsim_sim_core::movement::{Dialect, Directive, DirectiveKind, Item, MappingKind, Movement};
use micsim_sim_core::{DeviceRange, HostAddr, HostRange, demangled};

use super::map_call::MapItem;
use super::state::{CallContext, RegisteredImage};
use super::table::MirroredTable;
use crate::interruption;

impl CallContext<'_, '_> {
    /// Starts the card's table afresh, since a card that was shut down has lost all that it held.
    pub(super) fn card_started(&mut self, card: usize) {
        self.process.has_finished = false;
        let numbers: Vec<u64> = self.table(card).mappings.keys().copied().collect();
        for number in numbers {
            self.unmap(card, number, None);
        }
        *self.table(card) = MirroredTable::default();
        self.table(card).has_openacc_arguments = self.caller.process.maps_openacc_arguments;
    }

    /// libgomp ends a card when the program exits, which it may do from a signal's handler.
    pub(super) fn card_finished(&mut self) {
        self.process.has_finished = true;
        if interruption::is_in_signal_handler(self.caller.connection) {
            interruption::report(self.caller.runtime);
        }
    }

    /// Takes a snapshot of each variable. An image registers before `main`, so the variables still
    /// hold the values that their copies on a card start with.
    pub(super) fn image_registered(&mut self, image: HostAddr, items: &[MapItem]) {
        let mut variables = Vec::new();
        for item in items {
            let range = HostRange::new(item.address, item.size);
            let snapshot = (item.kind != MapItem::LINK).then(|| self.full_snapshot(range));
            variables.push((range, snapshot));
        }
        let directive = Arc::new(Directive {
            place: None,
            context: Default::default(),
            label: "its declaration".into(),
            kind: DirectiveKind::Declare,
            dialect: Dialect::OpenMp,
        });
        // From here on, the lines that change the variables can be seen.
        for (range, _) in &variables {
            self.emit(Movement::Named {
                item: &Item::plain(directive.clone(), *range, None),
                host_device: None,
            });
        }
        self.process.images.insert(
            image,
            RegisteredImage {
                directive,
                variables,
            },
        );
    }

    /// Maps each variable of `image` to its place `on_card`.
    pub(super) fn image_loaded(
        &mut self,
        card: usize,
        image: HostAddr,
        on_card: &[(String, DeviceRange)],
    ) {
        for (index, (symbol, device)) in on_card.iter().enumerate() {
            if let Some(registered) = self.process.images.get(&image)
                && let Some((host, Some(snapshot))) = registered.variables.get(index).cloned()
            {
                let name = Some(source_name(symbol).into());
                let item = Item::plain(registered.directive.clone(), host, name);
                self.add_uncounted(card, device.start, item, MappingKind::Declared, snapshot);
            } else {
                // This is the pointer of a `link` variable, or the process inherited the image and
                // was not seen to register it.
                self.table(card).reserved.add(&(*device).into());
            }
        }
    }

    /// Ends the mappings of the variables of `image`.
    pub(super) fn image_unloaded(&mut self, card: usize, image: HostAddr) {
        let table = self.process.tables.entry(card).or_default();
        let Some(registered) = self.process.images.get(&image) else {
            return;
        };
        let mut numbers = BTreeSet::new();
        for (range, _) in &registered.variables {
            numbers.extend(table.overlapping(*range).map(|live| live.mapping.number));
        }
        for number in numbers {
            self.unmap(card, number, None);
        }
    }
}

/// A variable's name as a clause would give it: `__grid_MOD_cells` is `cells` of a Fortran module,
/// `cache$0` is a local `static`, and `_ZN4heat5scaleE` is `heat::scale`.
fn source_name(symbol: &str) -> String {
    let stem = match symbol.split_once('$') {
        Some((stem, _)) if !stem.is_empty() => stem,
        _ => symbol,
    };
    let name = demangled(stem).replace("(anonymous namespace)::", "");
    // Neither a Fortran module nor a C++ function (`_ZZ`) can qualify the name of its variable.
    let is_unqualified = stem.contains("_MOD_") || stem.starts_with("_ZZ");
    match name.rsplit_once("::") {
        Some((_, last)) if is_unqualified => last.into(),
        _ => name,
    }
}
